//! One TLS server for both mock hosts. It repeats the credential that it is sent, and remembers each request.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::mock_authority::certify;
use crate::web;

/// It is one for documentation.
pub(super) const ADDRESS: &str = "198.51.100.7";
pub(super) const NAMES: [&str; 2] = ["allowed.test", "other.test"];

#[derive(Debug)]
pub(super) struct Mock {
    /// As PEM.
    pub authority: String,
    requests: mpsc::Receiver<Request>,
}

#[derive(Debug)]
pub(super) struct Request {
    pub path: String,
    pub credential: String,
    pub peer: SocketAddr,
}

impl Mock {
    pub(super) fn start() -> io::Result<Self> {
        let (authority, config) = certify(&NAMES).map_err(io::Error::other)?;
        let (listener, (log, requests)) = (TcpListener::bind((ADDRESS, 443))?, mpsc::channel());
        std::thread::Builder::new().spawn(move || {
            for client in listener.incoming().flatten() {
                let (config, log) = (Arc::clone(&config), log.clone());
                let _ = std::thread::Builder::new().spawn(move || answer(client, config, &log));
            }
        })?;
        Ok(Self { authority, requests })
    }

    /// Those since the last call.
    pub(super) fn take_requests(&self) -> Vec<Request> {
        self.requests.try_iter().collect()
    }
}

fn answer(client: TcpStream, config: Arc<ServerConfig>, log: &mpsc::Sender<Request>) -> io::Result<()> {
    let peer = client.peer_addr()?;
    client.set_read_timeout(Some(web::PATIENCE))?;
    let mut stream = StreamOwned::new(ServerConnection::new(config).map_err(io::Error::other)?, client);
    let (head, mut headers) = (web::read_head(&mut stream)?, [httparse::EMPTY_HEADER; 32]);
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let credential = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("authorization"));
    let credential = credential.map(|it| String::from_utf8_lossy(it.value).into_owned()).unwrap_or_default();
    let reply = format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{credential}",
        credential.len()
    );
    let _ = log.send(Request { path: request.path.unwrap_or_default().to_owned(), credential, peer });
    stream.write_all(reply.as_bytes())?;
    stream.conn.send_close_notify();
    stream.flush()
}
