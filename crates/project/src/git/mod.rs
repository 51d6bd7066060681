//! Git's files, read without running git, which would obey the project's config.

pub(crate) mod commits;
pub(crate) mod config;
pub(crate) mod history;
pub(crate) mod identity;
pub(crate) mod index;
pub(crate) mod layout;
pub(crate) mod objects;
pub(crate) mod own_files;
pub(crate) mod refs;
pub(crate) mod settings;

use std::io::{self, Read};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text::escaped;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Repository {
    /// Has `HEAD` and the index.
    #[serde(with = "escaped")]
    pub git_dir: PathBuf,
    /// Has the objects, refs, config and hooks. It differs for a linked work tree.
    #[serde(with = "escaped")]
    pub common: PathBuf,
    /// 20 for SHA-1, 32 for SHA-256.
    pub id_length: usize,
}

/// The numbers of packs and indexes in which each further byte also adds one.
fn offset_number(input: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for _ in 0..8 {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        number = number << 7 | u64::from(byte[0] & 0x7f);
        if byte[0] & 0x80 == 0 {
            return Ok(number);
        }
        number += 1;
    }
    Err(io::ErrorKind::InvalidData.into())
}
