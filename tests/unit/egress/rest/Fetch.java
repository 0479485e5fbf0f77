import java.net.InetSocketAddress;
import java.net.ProxySelector;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

class Fetch {
    public static void main(String[] arguments) throws Exception {
        var proxy = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0]));
        var client = HttpClient.newBuilder().proxy(ProxySelector.of(proxy)).build();
        var request = HttpRequest.newBuilder(URI.create(arguments[1])).build();
        System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).body());
    }
}
