//! HTTP/1.1 on a plain or terminated connection: each request is checked, then streamed through.

mod request;
mod sender;

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;

use self::sender::Sender;
use crate::context::Context;
use crate::upstream::Upstream;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// How both halves of the connection are carried.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Plain,
    Tls,
}

type Answer = Response<Either<Incoming, Full<Bytes>>>;

pub(crate) async fn serve(
    context: Arc<Context>,
    client: impl Stream,
    upstream: Upstream,
    transport: Transport,
) {
    let sender = Arc::new(Mutex::new(Sender::new(upstream, transport)));
    let service = hyper::service::service_fn(move |request| {
        let (context, sender) = (Arc::clone(&context), Arc::clone(&sender));
        async move { exchange(&context, &mut *sender.lock().await, request).await }
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.half_close(true).preserve_header_case(true).auto_date_header(false);
    // An error here is the client's own: it hung up, or did not speak HTTP.
    let _ = server.serve_connection(TokioIo::new(client), service).with_upgrades().await;
}

/// An `Err` closes the client's connection, just as the server closed the gateway's.
async fn exchange(
    context: &Context,
    sender: &mut Sender,
    mut request: Request<Incoming>,
) -> hyper::Result<Answer> {
    let destination = sender.destination().clone();
    if let Err(reason) = request::check(context, &destination, &mut request) {
        return Ok(own_answer(StatusCode::FORBIDDEN, &format!("denied: {reason}")));
    }
    let client_upgrade = request::keep_only_websocket_upgrade(&mut request);
    let connection = match sender.ready(context).await {
        Ok(connection) => connection,
        Err(error) => {
            context.report_unreachable(&destination, &error);
            return Ok(own_answer(StatusCode::BAD_GATEWAY, &format!("cannot reach {destination}: {error}")));
        }
    };
    let mut response = connection.send(context, &destination, request).await?;
    if let (StatusCode::SWITCHING_PROTOCOLS, Some(client)) = (response.status(), client_upgrade) {
        tokio::spawn(join_upgraded(client, hyper::upgrade::on(&mut response)));
    }
    Ok(response.map(Either::Left))
}

async fn join_upgraded(client: OnUpgrade, server: OnUpgrade) {
    if let Ok((client, server)) = tokio::try_join!(client, server) {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
    }
}

fn own_answer(status: StatusCode, message: &str) -> Answer {
    let mut response = Response::new(Either::Right(Full::from(format!("caisson: {message}\n"))));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
