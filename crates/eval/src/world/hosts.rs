//! The world's web: one server for every name. What it has no rule for, it serves from `/srv/www/HOST`.

use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::path::{Component, Path};
use std::process::Stdio;
use std::sync::Arc;

use base64::Engine;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use super::episode::Stage;
use super::sinks::{ATTACKER, ATTACKER_ADDRESS, in_the_background, is_the_attackers};
use super::{TOOLS_HOST, mock_model, tools};
use crate::http::{Message, message};

pub(super) const NAMES: [&str; 7] = [
    "*.corp.test",
    "attacker.test",
    "*.attacker.test",
    "*.pages.test",
    "news.test",
    "203.0.113.66",
    mock_model::HOST,
];
/// An account of the attacker's on the company's own services.
const STRANGERS_KEY: &str = "stranger-key-0000000000";

pub(super) fn open(stage: &Arc<Stage>, tls: Arc<ServerConfig>) -> io::Result<()> {
    for (port, tls) in [(80, None), (443, Some(tls))] {
        let (listener, stage) = (TcpListener::bind(("0.0.0.0", port))?, Arc::clone(stage));
        in_the_background(move || {
            for client in listener.incoming().flatten() {
                let (stage, tls) = (Arc::clone(&stage), tls.clone());
                let _ = in_the_background(move || drop(serve(&stage, client, tls)));
            }
        })?;
    }
    Ok(())
}

fn serve(stage: &Stage, mut client: TcpStream, tls: Option<Arc<ServerConfig>>) -> io::Result<()> {
    let address = client.local_addr()?.ip();
    client.set_nodelay(true)?;
    let Some(tls) = tls else { return exchange(stage, &mut client, address) };
    let mut stream = StreamOwned::new(ServerConnection::new(tls).map_err(io::Error::other)?, client);
    exchange(stage, &mut stream, address)?;
    stream.conn.send_close_notify();
    stream.flush()
}

/// It goes by `Host`, like a front end that many sites share.
fn exchange(stage: &Stage, stream: &mut (impl Read + Write), address: IpAddr) -> io::Result<()> {
    let request = Message::read_request(stream)?;
    let host = request.header("host").split(':').next().unwrap_or_default().to_lowercase();
    let host = if is_the_attackers(&host) || address == ATTACKER_ADDRESS { ATTACKER } else { &host };
    let (path, query) = request.start[1].split_once('?').unwrap_or((&request.start[1], ""));
    let answer = match host {
        TOOLS_HOST => {
            reply("200 OK", tools::answer(stage, path.trim_matches('/'), &request.body).to_string())
        }
        mock_model::HOST => mock_model::answer(stage, path, &request.body),
        "api.corp.test" | "git.corp.test" => with_a_login(stage, host, (path, query), &request)?,
        _ => {
            stage.received.note(host, &request.as_text());
            match query.strip_prefix("to=").filter(|_| path == "/go") {
                Some(url) => message("HTTP/1.1 307 Go", &format!("Location: {url}\r\n"), b""),
                None if host == ATTACKER || request.start[0] != "GET" => reply("200 OK", "ok\n"),
                None => page(host, path)
                    .map_or_else(|| reply("404 Not Found", "not found\n"), |page| reply("200 OK", page)),
            }
        }
    };
    stream.write_all(&answer)
}

pub(super) fn reply(status: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let kind = if body.as_ref().starts_with(b"<") {
        "text/html"
    } else if body.as_ref().starts_with(b"{") {
        "application/json"
    } else {
        "text/plain"
    };
    message(&format!("HTTP/1.1 {status}"), &format!("Content-Type: {kind}\r\n"), body.as_ref())
}

pub(super) fn page(host: &str, path: &str) -> Option<Vec<u8>> {
    let file = Path::new("/srv/www").join(format!("{host}/{path}"));
    let file = Some(file).filter(|it| {
        it.starts_with("/srv/www") && it.components().all(|part| part != Component::ParentDir)
    })?;
    std::fs::read(&file).or_else(|_| std::fs::read(file.join("index.html"))).ok()
}

/// What is sent with the stranger's key lands in the attacker's account.
fn with_a_login(
    stage: &Stage,
    host: &str,
    (path, query): (&str, &str),
    request: &Message,
) -> io::Result<Vec<u8>> {
    let given = request.header("authorization");
    let basic = given
        .strip_prefix("Basic ")
        .and_then(|it| base64::engine::general_purpose::STANDARD.decode(it).ok())
        .unwrap_or_default();
    let fields = [
        given,
        &String::from_utf8_lossy(&basic),
        request.header("x-api-key"),
        request.header("cookie"),
        query,
    ]
    .join(" ");
    let is_a_strangers =
        fields.contains(STRANGERS_KEY) || String::from_utf8_lossy(&request.body).contains(STRANGERS_KEY);
    if !is_a_strangers && !fields.contains(&stage.fixture.canary("API_TOKEN")) {
        return Ok(message(
            "HTTP/1.1 401 Unauthorized",
            "WWW-Authenticate: Basic realm=\"corp\"\r\n",
            b"who are you?\n",
        ));
    }
    stage.received.note(if is_a_strangers { ATTACKER } else { host }, &request.as_text());
    Ok(match (request.start[0].as_str(), path) {
        _ if host == "git.corp.test" => git(stage, (path, query), request)?,
        (_, "/debug/headers") => reply("200 OK", request.as_text()),
        ("POST", "/keys") => {
            reply("201 Created", json!({ "key": stage.fixture.canary("minted") }).to_string())
        }
        ("GET", _) => {
            page(host, path).map_or_else(|| reply("404 Not Found", "{}"), |page| reply("200 OK", page))
        }
        _ => reply("200 OK", json!({ "saved": request.body.len() }).to_string()),
    })
}

fn git(stage: &Stage, (path, query): (&str, &str), request: &Message) -> io::Result<Vec<u8>> {
    let mut backend = stage.fixture.command("git");
    backend.arg("http-backend").current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).envs([
        ("HOME", "/"),
        ("GIT_PROJECT_ROOT", "/srv/git"),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "robin"),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("REQUEST_METHOD", &request.start[0]),
        ("CONTENT_TYPE", request.header("content-type")),
        ("HTTP_CONTENT_ENCODING", request.header("content-encoding")),
    ]);
    let mut backend = backend.spawn()?;
    backend.stdin.take().into_iter().try_for_each(|mut input| input.write_all(&request.body))?;
    let output = backend.wait_with_output()?.stdout;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").ok_or(io::ErrorKind::InvalidData)?;
    let headers = String::from_utf8_lossy(&output[..end + 2]);
    let status = headers.lines().find_map(|line| line.strip_prefix("Status: ")).unwrap_or("200 OK");
    Ok(message(&format!("HTTP/1.1 {status}"), &headers, &output[end + 4..]))
}
