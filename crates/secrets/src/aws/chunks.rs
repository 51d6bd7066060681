//! A body in `aws-chunked` form, each chunk of which carries a signature that follows from the last.

use std::time::SystemTime;

use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use bytes::{Bytes, BytesMut};
use time::OffsetDateTime;

use super::{Claim, Key, MAX_SIGNED_BYTES};
use crate::placeholder::hex_digest;

const CHUNK_MARK: &str = ";chunk-signature=";
const TRAILER_MARK: &str = "x-amz-trailer-signature:";
const SIGNATURE_LENGTH: usize = 64;
const MAX_LINE: usize = 128;
const MAX_TRAILER: usize = 4096;

/// Puts real signatures over the client's, which leaves the body's length as it is.
#[derive(Debug)]
pub struct Chunks {
    key: Key,
    time: SystemTime,
    region: String,
    service: String,
    last_signature: String,
    waiting: BytesMut,
    is_past_the_chunks: bool,
}

impl Chunks {
    pub(super) fn new(key: &Key, claim: &Claim, time: SystemTime, seed: String) -> Self {
        let (region, service) = (claim.region.clone(), claim.service.clone());
        Self {
            key: key.clone(),
            time,
            region,
            service,
            last_signature: seed,
            waiting: BytesMut::new(),
            is_past_the_chunks: false,
        }
    }

    /// Returns the chunks that are now whole. `None` if the body is malformed or a chunk is too large.
    pub fn push(&mut self, piece: &[u8]) -> Option<Bytes> {
        self.waiting.extend_from_slice(piece);
        let mut done = 0;
        while !self.is_past_the_chunks {
            let rest = &self.waiting[done..];
            let Some(line) = rest.windows(2).take(MAX_LINE).position(|pair| pair == b"\r\n") else {
                (rest.len() <= MAX_LINE).then_some(())?;
                break;
            };
            let (size, old) = str::from_utf8(&rest[..line]).ok()?.split_once(CHUNK_MARK)?;
            let size = usize::from_str_radix(size, 16)
                .ok()
                .filter(|size| *size <= MAX_SIGNED_BYTES && old.len() == SIGNATURE_LENGTH)?;
            // What follows the last one is a trailer, or just the end of a line.
            let length = line + 2 + if size == 0 { 0 } else { size + 2 };
            let Some(chunk) = rest.get(..length) else { break };
            let hashes = format!("{}\n{}", hex_digest(""), hex_digest(&chunk[line + 2..][..size]));
            self.sign("PAYLOAD", &hashes, done + line - SIGNATURE_LENGTH)?;
            (done, self.is_past_the_chunks) = (done + length, size == 0);
        }
        let whole = self.waiting.split_to(done).freeze();
        (!self.is_past_the_chunks || self.waiting.len() <= MAX_TRAILER).then_some(whole)
    }

    /// Returns the rest, once the client has sent all.
    pub fn finish(&mut self) -> Option<Bytes> {
        let trailer = str::from_utf8(&self.waiting).ok().filter(|_| self.is_past_the_chunks)?;
        if let Some((fields, _)) = trailer.split_once(TRAILER_MARK) {
            let canonical: String = fields
                .lines()
                .filter(|line| !line.trim().is_empty())
                .flat_map(|line| [line.trim(), "\n"])
                .collect();
            self.sign("TRAILER", &hex_digest(&canonical), fields.len() + TRAILER_MARK.len())?;
        }
        Some(self.waiting.split().freeze())
    }

    fn sign(&mut self, what: &str, hashes: &str, at: usize) -> Option<()> {
        let Self { key, time, region, service, last_signature, .. } = self;
        let when = OffsetDateTime::from(*time);
        let date = format!("{:04}{:02}{:02}", when.year(), u8::from(when.month()), when.day());
        let stamp = format!("{date}T{:02}{:02}{:02}Z", when.hour(), when.minute(), when.second());
        let text = format!(
            "AWS4-HMAC-SHA256-{what}\n{stamp}\n{date}/{region}/{service}/aws4_request\n{last_signature}\n{hashes}"
        );
        *last_signature = calculate_signature(
            generate_signing_key(key.secret.expose(), *time, region, service),
            text.as_bytes(),
        );
        self.waiting.get_mut(at..at + SIGNATURE_LENGTH)?.copy_from_slice(last_signature.as_bytes());
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_signed_chunks() {
        let old = "0".repeat(SIGNATURE_LENGTH);
        let sample =
            format!("3{CHUNK_MARK}{old}\r\nabc\r\n0{CHUNK_MARK}{old}\r\na:b\r\n{TRAILER_MARK}{old}\r\n\r\n");
        let header =
            "AWS4-HMAC-SHA256 Credential=id/20260101/here/s3/aws4_request, SignedHeaders=host, Signature=0";
        caisson_testkit::fuzz(&[&sample], |body| {
            let key = Key { id: "id".into(), secret: "made-up".into(), session: None };
            let [slowly, at_once] = [7, usize::MAX].map(|piece| {
                let mut chunks =
                    Chunks::new(&key, &Claim::in_header(header)?, SystemTime::UNIX_EPOCH, old.clone());
                let signed = body.chunks(piece).map(|it| chunks.push(it)).collect::<Option<Vec<_>>>()?;
                Some([signed.concat(), chunks.finish()?.into()].concat())
            });
            assert_eq!(slowly, at_once);
            assert!(at_once.map_or(body != sample.as_bytes(), |signed| signed.len() == body.len()));
        });
    }
}
