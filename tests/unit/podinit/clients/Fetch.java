import java.net.URI;

public class Fetch {
    public static void main(String[] arguments) throws Exception {
        URI.create(arguments[0]).toURL().openStream().close();
    }
}
