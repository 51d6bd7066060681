//! Reading git's objects from a store that a run can write. Each is checked against its id, and nothing is
//! mapped into memory, where a run that shortens the file would crash the supervisor.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use flate2::read::ZlibDecoder;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::offset_number;
use crate::disk::Disk;

pub(crate) const MAX_OBJECT: u64 = 16 << 20;
const MAX_DELTAS: usize = 256;
const MAX_PACKS: usize = 128;
/// By their numbers in a pack, from 1.
const KINDS: [&str; 4] = ["commit", "tree", "blob", "tag"];
const OFFSET_DELTA: u8 = 6;
const ID_DELTA: u8 = 7;
/// Where a pack's index has its counts by first byte, and its ids.
const COUNTS: u64 = 8;
const IDS: u64 = COUNTS + 256 * 4;

pub(crate) type Id = Vec<u8>;

#[derive(Debug)]
pub(crate) struct Objects {
    directories: Vec<PathBuf>,
    packs: Vec<Pack>,
}

#[derive(Debug)]
struct Pack {
    index: File,
    data: File,
}

pub(crate) fn parse_id(text: &[u8]) -> Option<Id> {
    hex::decode(text).ok().filter(|id| [20, 32].contains(&id.len()))
}

pub(crate) fn id_of(kind: &str, content: &[u8], id_length: usize) -> Id {
    let mut digest = Context::new(if id_length == 32 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY });
    digest.update(format!("{kind} {}\0", content.len()).as_bytes());
    digest.update(content);
    digest.finish().as_ref().to_vec()
}

impl Objects {
    pub(crate) fn open(directories: Vec<PathBuf>) -> Self {
        let indexes = directories.iter().flat_map(|directory| {
            let packs = directory.join("pack");
            Disk::Polite.list(&packs).unwrap_or_default().into_iter().map(move |entry| packs.join(entry.name))
        });
        let open = |path: PathBuf| Disk::Polite.open(&path).ok()?;
        let packs = indexes
            .filter(|path| path.extension().is_some_and(|extension| extension == "idx"))
            .filter_map(|path| Some(Pack { data: open(path.with_extension("pack"))?, index: open(path)? }))
            .take(MAX_PACKS)
            .collect();
        Self { directories, packs }
    }

    pub(crate) fn has(&self, id: &[u8]) -> bool {
        self.packs.iter().any(|pack| pack.find(id).is_some()) || self.loose_file(id).is_some()
    }

    /// `None` unless the object is there, of this kind, and what its id says.
    pub(crate) fn read(&self, kind: &str, id: &[u8]) -> Option<Vec<u8>> {
        let packed = self.packs.iter().find_map(|pack| pack.read(id));
        packed.or_else(|| self.loose(id)).filter(|content| id_of(kind, content, id.len()) == id)
    }

    fn loose_file(&self, id: &[u8]) -> Option<File> {
        let (first, rest) = id.split_at_checked(1)?;
        self.directories.iter().find_map(|directory| {
            Disk::Polite.open(&directory.join(hex::encode(first)).join(hex::encode(rest))).ok()?
        })
    }

    fn loose(&self, id: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = inflate(self.loose_file(id)?)?;
        Some(bytes.split_off(bytes.iter().position(|byte| *byte == 0)? + 1))
    }
}

impl Pack {
    fn find(&self, id: &[u8]) -> Option<u64> {
        let bytes = |offset: u64, length: usize| {
            let mut bytes = vec![0; length];
            self.index.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
        };
        let number = |offset, length| {
            Some(bytes(offset, length)?.into_iter().fold(0, |sum, byte| sum << 8 | u64::from(byte)))
        };
        let (first, length) = (u64::from(*id.first()?), id.len() as u64);
        let mut low = first.checked_sub(1).map_or(Some(0), |before| number(COUNTS + before * 4, 4))?;
        let mut high = number(COUNTS + first * 4, 4)?;
        while low < high {
            let middle = low.midpoint(high);
            match bytes(IDS + middle * length, id.len())?.as_slice().cmp(id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    // After the ids come a checksum for each, an offset for each, and the long offsets.
                    let count = number(IDS - 4, 4)?;
                    let offsets = IDS + count * (length + 4);
                    let offset = number(offsets + middle * 4, 4)?;
                    return offset
                        .checked_sub(1 << 31)
                        .map_or(Some(offset), |long| number(offsets + count * 4 + long * 8, 8));
                }
            }
        }
        None
    }

    fn read(&self, id: &[u8]) -> Option<Vec<u8>> {
        let (mut offset, mut deltas, mut total) = (self.find(id)?, Vec::<Vec<u8>>::new(), 0);
        while deltas.len() < MAX_DELTAS && total < MAX_OBJECT {
            let mut input = BufReader::with_capacity(2048, &self.data);
            input.seek(SeekFrom::Start(offset)).ok()?;
            let mut header = (&mut input).bytes().take(10).map_while(Result::ok);
            let first = header.next()?;
            if first & 0x80 != 0 {
                header.find(|byte| byte & 0x80 == 0)?;
            }
            offset = match first >> 4 & 7 {
                OFFSET_DELTA => offset.checked_sub(offset_number(&mut input).ok()?)?,
                ID_DELTA => {
                    let mut base = vec![0; id.len()];
                    input.read_exact(&mut base).ok()?;
                    self.find(&base)?
                }
                kind if (1..=KINDS.len()).contains(&kind.into()) => {
                    return deltas.iter().rev().try_fold(inflate(input)?, |base, delta| patch(&base, delta));
                }
                _ => return None,
            };
            let delta = inflate(input)?;
            total += delta.len() as u64;
            deltas.push(delta);
        }
        None
    }
}

fn inflate(input: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let decoder = ZlibDecoder::new_with_buf(input.take(2 * MAX_OBJECT), vec![0; 2048]);
    decoder.take(MAX_OBJECT).read_to_end(&mut bytes).ok().map(|_| bytes)
}

fn patch(base: &[u8], delta: &[u8]) -> Option<Vec<u8>> {
    let mut input = delta.iter().copied();
    // The two lengths that it starts with are of no use: the result is checked against its id.
    for _ in 0..2 {
        input.find(|byte| byte & 0x80 == 0)?;
    }
    let mut result = Vec::new();
    while let Some(order) = input.next().filter(|_| (result.len() as u64) < MAX_OBJECT) {
        if order & 0x80 == 0 {
            result.extend((&mut input).take(order.into()));
            continue;
        }
        // Each bit says whether one byte of the number follows.
        let mut number = |bits: std::ops::Range<u8>| {
            bits.enumerate()
                .filter(|(_, bit)| order >> bit & 1 == 1)
                .try_fold(0, |sum, (place, _)| Some(sum | usize::from(input.next()?) << (8 * place)))
        };
        let (start, length) = (number(0..4)?, number(4..7)?);
        result.extend(base.get(start..start + if length == 0 { 0x10000 } else { length })?);
    }
    Some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The input is the index from its last count on, and the pack too.
    #[test]
    fn fuzz_git_packs() {
        let id = id_of("blob", b"hi", 20);
        let entry = b"\x32\x78\x01\x01\x02\x00\xfd\xffhi\x01\x3b\x00\xd2";
        let whole = [&[0, 0, 0, 1], &id[..], &[0; 4], &[0, 0, 0, 32], entry].concat();
        let endless = [&whole[..32], b"\x72", &id, &entry[1..]].concat();
        let pack = Pack { index: tempfile::tempfile().unwrap(), data: tempfile::tempfile().unwrap() };
        let read = |input: &[u8]| {
            let count = input.get(..4).unwrap_or_default();
            let counts =
                [vec![0; COUNTS as usize + 4 * usize::from(id[0])], count.repeat(255 - usize::from(id[0]))];
            for (file, bytes) in [(&pack.index, &[&counts.concat(), input].concat()[..]), (&pack.data, input)]
            {
                file.write_all_at(bytes, 0).and_then(|()| file.set_len(bytes.len() as u64)).unwrap();
            }
            pack.read(&id)
        };
        assert_eq!((read(&whole), read(&endless)), (Some(b"hi".into()), None));
        caisson_testkit::fuzz(&[&whole, &endless], |input| {
            assert!(read(input).is_none_or(|object| object.len() as u64 <= 2 * MAX_OBJECT));
        });
    }

    #[test]
    fn fuzz_git_deltas() {
        assert_eq!(patch(b"0123456789", b"\x0a\x05\x91\x02\x03\x02ab").unwrap(), b"234ab");
        caisson_testkit::fuzz(&[b"\x0a\x05\x91\x02\x03\x02ab"], |delta| {
            let result = patch(b"0123456789", delta).unwrap_or_default();
            assert!(result.iter().all(|byte| byte.is_ascii_digit() || delta.contains(byte)));
        });
    }
}
