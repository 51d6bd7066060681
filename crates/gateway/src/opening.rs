//! What protocol a client's first bytes are.
//!
//! TLS and HTTP name a host, which must be checked. Anything else is relayed unread, except on the
//! web ports, where a tolerant server might take it for HTTP after all.

use std::io;
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The most that is read in search of a whole TLS hello or request line.
const MAX_OPENING: usize = 64 * 1024;
/// How long bytes that might become a request line are held back, away from the web ports.
const PATIENCE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Opening {
    pub protocol: Protocol,
    /// What the client has sent and the server has not seen.
    pub held_back: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tls { server_name: Option<String> },
    Http,
    Opaque,
    Unacceptable(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Guess {
    Tls,
    Http,
    Ssh,
    Other,
    TooEarly,
}

/// Reads until the protocol is known, and meanwhile passes on whatever the server says.
pub(crate) async fn read(client: &mut TcpStream, server: &mut TcpStream, port: u16) -> io::Result<Opening> {
    let web = caisson_policy::Ports::Web.contains(port);
    let mut seen = Vec::with_capacity(2048);
    let mut passed_on = 0;
    let mut from_server = [0; 2048];
    let mut server_open = true;
    let protocol = loop {
        tokio::select! {
            count = client.read_buf(&mut seen) => match (guess(&seen), count?) {
                (Guess::Tls | Guess::Http, _) if passed_on > 0 => {
                    break Protocol::Unacceptable("its TLS hello or request line came too slowly to be checked");
                }
                (Guess::Tls, _) => break read_hello(client, &mut seen).await?,
                (Guess::Http, _) => break Protocol::Http,
                (Guess::TooEarly, 1..) => {}
                (Guess::Other | Guess::TooEarly, _) if web && !seen.is_empty() => {
                    break Protocol::Unacceptable("only TLS, HTTP and SSH pass on ports 80 and 443");
                }
                _ => break Protocol::Opaque,
            },
            count = server.read(&mut from_server), if server_open => match count? {
                0 => {
                    server_open = false;
                    client.shutdown().await?;
                }
                count => client.write_all(&from_server[..count]).await?,
            },
            () = tokio::time::sleep(if passed_on == 0 { PATIENCE } else { Duration::ZERO }), if !web && passed_on < seen.len() => {
                server.write_all(&seen[passed_on..]).await?;
                passed_on = seen.len();
            }
        }
    };
    Ok(Opening { protocol, held_back: seen.split_off(passed_on) })
}

/// Errs towards HTTP: servers accept more spellings of a request line than the standard has.
fn guess(seen: &[u8]) -> Guess {
    let text = seen.trim_ascii_start();
    let line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let method = line.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let is_unfinished_text = line.len() == text.len() && !line.contains(&0);
    match seen {
        [0x14..=0x16] => Guess::TooEarly,
        [0x14..=0x16, 3, ..] => Guess::Tls,
        _ if !method.iter().all(|byte| byte.is_ascii_graphic() && !b"{[(<\"".contains(byte)) => Guess::Other,
        _ if line.windows(5).any(|word| word.eq_ignore_ascii_case(b"HTTP/")) => Guess::Http,
        _ if is_unfinished_text && seen.len() < MAX_OPENING => Guess::TooEarly,
        // One long word, such as base 64, cannot be a request line. Anything else still might be.
        _ if is_unfinished_text && method.len() < MAX_OPENING / 2 => Guess::Http,
        _ if line.starts_with(b"SSH-") => Guess::Ssh,
        _ => Guess::Other,
    }
}

async fn read_hello(client: &mut TcpStream, seen: &mut Vec<u8>) -> io::Result<Protocol> {
    const MALFORMED: Protocol = Protocol::Unacceptable("its TLS hello is malformed or longer than 64 KiB");
    let mut acceptor = Acceptor::default();
    let mut parsed = 0;
    loop {
        if parsed == seen.len() && client.read_buf(seen).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let Ok(count @ 1..) = acceptor.read_tls(&mut &seen[parsed..]) else { return Ok(MALFORMED) };
        parsed += count;
        match acceptor.accept() {
            Ok(Some(hello)) => {
                return Ok(Protocol::Tls {
                    server_name: hello.client_hello().server_name().map(str::to_owned),
                });
            }
            Ok(None) if parsed <= MAX_OPENING => {}
            _ => return Ok(MALFORMED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lax_spellings_of_a_request_line_count_as_http() {
        for line in
            ["GET / HTTP/1.1\r\n", "\r\n\r\nget  /  http/1.0\n", "SSH-2.0 / HTTP/1.1\r\n", "GET\t/\tHTTP/1.1"]
        {
            assert_eq!(guess(line.as_bytes()), Guess::Http, "{line:?}");
        }
        assert_eq!(guess(format!("GET /{}", "a".repeat(MAX_OPENING)).as_bytes()), Guess::Http);
    }

    #[test]
    fn blank_lines_cannot_push_a_request_line_past_the_limit() {
        for rest in ["", "GE"] {
            assert_eq!(guess(("\r\n".repeat(MAX_OPENING) + rest).as_bytes()), Guess::Http);
        }
    }

    #[test]
    fn no_start_of_a_request_line_is_taken_for_another_protocol() {
        let request = b"\r\nPOST /a/b?c=d HTTP/1.1\r\n";
        for end in 0..request.len() {
            assert!(matches!(guess(&request[..end]), Guess::TooEarly | Guess::Http), "{end}");
        }
    }

    #[test]
    fn other_protocols_are_known_at_once() {
        assert_eq!(guess(b"SSH-2.0-OpenSSH_9.2\r\n"), Guess::Ssh);
        for opening in [
            &b"\0\0\0\x08\x04\xd2\x16\x2f"[..],
            b"*1\r\n$4\r\nPING\r\n",
            b"EHLO x\r\n",
            b"{\"id\":1}",
            b"\x16\0\0\0",
        ] {
            assert_eq!(guess(opening), Guess::Other, "{opening:?}");
        }
    }
}
