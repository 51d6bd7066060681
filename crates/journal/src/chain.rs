//! The hash chain. Each line ends in an HMAC of the link before it and of its own stored bytes.
//!
//! A chain cannot show that its end was cut off. So a run has a token, which only the key can make, from its
//! start until its last line is written: a journal with neither a last line nor a token has lost its end.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::hmac;
use subtle::ConstantTimeEq;

use crate::error::at;
use crate::{Error, RunId};

const KEY_BYTES: usize = 32;
const OPENING: &[u8] = br#","chain":""#;
const CLOSING: &[u8] = b"\"}\n";
const LINK_DIGITS: usize = 64;

/// What verifying a journal found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Integrity {
    Intact {
        records: usize,
    },
    /// The run is still going, or it crashed. With `is_torn`, a part of a line follows the whole ones.
    Unfinished {
        records: usize,
        is_torn: bool,
    },
    /// This line is not the one that was written here.
    Altered {
        line: usize,
    },
    /// The run finished, and what follows these records is gone.
    CutOff {
        records: usize,
    },
}

#[derive(Debug, Clone)]
pub(crate) struct Chain {
    key: hmac::Key,
    link: hmac::Tag,
}

impl Chain {
    /// The first link ties a journal to its run.
    pub(crate) fn start(key: hmac::Key, run: &RunId) -> Self {
        Self { link: hmac::sign(&key, format!("start {run}").as_bytes()), key }
    }

    pub(crate) fn token(&self, run: &RunId) -> String {
        let digits = hex(hmac::sign(&self.key, format!("unfinished {run}").as_bytes()));
        // Short enough to be a link that takes no block.
        digits.into_iter().take(LINK_DIGITS / 2).map(char::from).collect()
    }

    /// Makes a line of the JSON object that `lines` has from `start` on.
    pub(crate) fn seal(&mut self, lines: &mut Vec<u8>, start: usize) {
        lines.pop();
        let link = self.advance(&lines[start..]);
        [OPENING, &link, CLOSING].into_iter().for_each(|part| lines.extend_from_slice(part));
    }

    // In constant time: whoever can watch the comparison learns the link.
    pub(crate) fn follows(&mut self, line: &[u8]) -> bool {
        let parts = line.strip_suffix(CLOSING).and_then(|rest| rest.split_last_chunk::<LINK_DIGITS>());
        parts.is_some_and(|(rest, link)| {
            rest.strip_suffix(OPENING).is_some_and(|body| self.advance(body).ct_eq(link).into())
        })
    }

    fn advance(&mut self, body: &[u8]) -> [u8; LINK_DIGITS] {
        let mut next = hmac::Context::with_key(&self.key);
        next.update(self.link.as_ref());
        next.update(body);
        self.link = next.sign();
        hex(self.link)
    }
}

fn hex(tag: hmac::Tag) -> [u8; LINK_DIGITS] {
    let mut digits = [0; LINK_DIGITS];
    for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(tag.as_ref()) {
        *pair = [byte >> 4, byte & 0xf].map(|nibble| b"0123456789abcdef"[usize::from(nibble)]);
    }
    digits
}

/// `None` if there is none yet.
pub(crate) fn read_key(path: &Path) -> Result<Option<hmac::Key>, Error> {
    match std::fs::read(path) {
        Ok(bytes) if bytes.len() == KEY_BYTES => Ok(Some(hmac::Key::new(hmac::HMAC_SHA256, &bytes))),
        Ok(_) => Err(Error::Key(path.to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(at(path)(error)),
    }
}

/// Of several first runs at once, one's key becomes that of all. `draft` is this run's own.
pub(crate) fn create_key(path: &Path, draft: &Path) -> Result<hmac::Key, Error> {
    let create = || {
        let mut key = [0; KEY_BYTES];
        rustix::rand::getrandom(&mut key, rustix::rand::GetRandomFlags::empty())?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(draft)?;
        let linked = file
            .write_all(&key)
            .and_then(|()| file.sync_all())
            .and_then(|()| std::fs::hard_link(draft, path));
        std::fs::remove_file(draft)?;
        linked.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
    };
    create().map_err(at(path))?;
    read_key(path)?.ok_or_else(|| Error::Key(path.to_owned()))
}
