#!/bin/bash
# One pod's servers: nginx with package indexes and git, OpenSSH, PostgreSQL, ws, and a stand-in provider.
set -euo pipefail
cd /srv
echo hello | tee hello.txt >index.html
python3 /opt/stand-in/indexes.py /srv http://listed.clients.svc 1

mkdir -p apt /tmp/deb/{DEBIAN,opt}
cp hello.txt /tmp/deb/opt/
printf '%s\n' 'Package: probe' 'Version: 1' 'Architecture: all' 'Maintainer: -' 'Description: -' >/tmp/deb/DEBIAN/control
dpkg-deb --build /tmp/deb apt/probe.deb
(cd apt && apt-ftparchive packages . >Packages)

git init --quiet app
cp hello.txt app/
git -C app add .
git -C app -c user.name=- -c user.email=probe@example.com commit --quiet --message=hello
chown -R gem app
runuser -u gem -- fcgiwrap -s tcp:127.0.0.1:9001 &

passwd --delete gem
mkdir -p /run/sshd
/usr/sbin/sshd -o PermitEmptyPasswords=yes -o UsePAM=no

echo 'host all all all trust' >>"$(echo /etc/postgresql/*/main/pg_hba.conf)"
pg_conftool set listen_addresses '*'
pg_conftool set ssl off
service postgresql start

node -e 'new (require("ws").Server)({port: 9002}).on("connection", peer => peer.send("hello"))' &
python3 /opt/stand-in/agent_provider.py 9000 "$PROVIDER_KEY" &

cat >/etc/nginx/sites-enabled/default <<'END'
server {
    listen 80;
    listen 443 ssl;
    ssl_certificate /tls/tls.crt;
    ssl_certificate_key /tls/tls.key;
    root /srv;
    location /npm/ { default_type application/json; }
    location /app/ {
        include fastcgi_params;
        fastcgi_param SCRIPT_FILENAME /usr/lib/git-core/git-http-backend;
        fastcgi_param GIT_PROJECT_ROOT /srv;
        fastcgi_param GIT_HTTP_EXPORT_ALL 1;
        fastcgi_param PATH_INFO $uri;
        fastcgi_pass 127.0.0.1:9001;
    }
    location /ws {
        proxy_http_version 1.1;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection upgrade;
        proxy_pass http://127.0.0.1:9002;
    }
}
END
exec nginx -g 'daemon off;'
