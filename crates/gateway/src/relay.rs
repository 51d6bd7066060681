//! Bytes in both directions, untouched.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, copy_buf};
use tokio::net::TcpStream;

use crate::connection::Unsent;

const BUFFER: usize = 64 * 1024;

/// Each direction ends by itself, so either side may half-close.
pub(crate) async fn tunnel(mut client: TcpStream, mut server: TcpStream, held_back: &[u8], unsent: Unsent) {
    let ((from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
    let upload = async {
        // A server that stops reading may still have an answer on its way, so this is no reason to stop.
        let _ = copy_buf(&mut BufReader::with_capacity(BUFFER, held_back.chain(from_client)), &mut to_server)
            .await;
        let _ = to_server.shutdown().await;
        drop(unsent);
        io::Result::Ok(())
    };
    let download = async {
        copy_buf(&mut BufReader::with_capacity(BUFFER, from_server), &mut to_client).await?;
        to_client.shutdown().await
    };
    if tokio::try_join!(upload, download).is_err() {
        abort(&client);
    }
}

/// Makes the close a reset, so that the client cannot take it for the end of an answer.
pub(crate) fn abort(client: &TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(client, Some(Duration::ZERO));
}
