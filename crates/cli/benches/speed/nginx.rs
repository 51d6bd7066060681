//! The server that the contenders download from.

use std::net::TcpStream;

use caisson_testkit::{MOCK_HOST, World, eventually};

use crate::contenders::KEY;

pub(crate) const CURL: &str = "curl -sSf -H \"x-api-key: $KEY\"";

/// Serves `/srv` until the world ends. `terminated.test` answers only to the real key.
pub(crate) fn start(world: &World) {
    let [certificate, key] = world.authority.issue(&["tunnelled.test", "terminated.test"]);
    world.write("/srv/both.pem", certificate + &key);
    world.write("/srv/small", "a".repeat(1024));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path /srv/temporary;"))
        .concat();
    let listen = format!("listen {MOCK_HOST}:443 ssl http2;");
    let config = format!(
        "master_process off; user root root; pid /srv/pid; events {{}}
        http {{
            access_log off; keepalive_requests 9999999; root /srv; {temporary}
            ssl_protocols TLSv1.3; ssl_certificate both.pem; ssl_certificate_key both.pem;
            server {{ {listen} server_name tunnelled.test; }}
            server {{ {listen} server_name terminated.test; if ($http_x_api_key != {KEY}) {{ return 401; }} }}
        }}"
    );
    world.write("/srv/nginx.conf", config);
    world.shell("/home/daemons/usr/sbin/nginx -e /srv/errors -c /srv/nginx.conf &> /dev/null || ! cat /srv/errors").ok();
    eventually("nginx listens", || TcpStream::connect((MOCK_HOST, 443)).is_ok());
}
