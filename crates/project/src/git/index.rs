//! The entries of git's index, read as a stream: a run can write the file, and it may be large.

use std::ffi::OsStr;

use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ring::digest::{Context, SHA256};

use crate::disk::{Disk, MAX_PATH};

/// The times, device, inode, mode, owner and size with which an entry starts.
const STAT_DATA: usize = 40;
const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
const MAX_INDEX: u64 = 1 << 30;

#[derive(Debug)]
pub(crate) struct Entry<'a> {
    /// Below the work tree.
    pub path: &'a Path,
    pub id: &'a [u8],
    mode: &'a [u8],
    flags: [u16; 2],
}

/// Calls `each` in the order of the paths' bytes. `None` if the file is no index that can be read.
pub(crate) fn scan(
    disk: Disk,
    index: &Path,
    id_length: usize,
    each: impl FnMut(Entry<'_>) -> ControlFlow<()>,
) -> Option<()> {
    read(disk.open(index).ok()??, id_length, each).ok()
}

/// What the index stages. It leaves out the cached file times, which every `git status` may rewrite.
pub(crate) fn digest(disk: Disk, index: &Path, id_length: usize) -> Option<String> {
    let mut digest = Context::new(&SHA256);
    scan(disk, index, id_length, |Entry { path, id, mode, flags: [first, second] }| {
        for field in
            [mode, id, &first.to_be_bytes(), &second.to_be_bytes(), path.as_os_str().as_bytes(), &[0]]
        {
            digest.update(field);
        }
        ControlFlow::Continue(())
    })?;
    Some(hex::encode(digest.finish()))
}

fn read(
    file: impl Read,
    id_length: usize,
    mut each: impl FnMut(Entry<'_>) -> ControlFlow<()>,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(32 * 1024, file.take(MAX_INDEX));
    let (signature, version) = (take::<4>(&mut input)?, u32::from_be_bytes(take(&mut input)?));
    if signature != *b"DIRC" || !(2..=4).contains(&version) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (mut fixed, mut name) = (vec![0; STAT_DATA + id_length], Vec::new());
    for _ in 0..u32::from_be_bytes(take(&mut input)?) {
        input.read_exact(&mut fixed)?;
        let flags = u16::from_be_bytes(take(&mut input)?);
        let more_flags =
            if flags & EXTENDED == 0 { None } else { Some(u16::from_be_bytes(take(&mut input)?)) };
        // Version 4 says how much of the name before is dropped.
        let dropped = if version == 4 { super::offset_number(&mut input)? } else { u64::MAX };
        name.truncate(name.len().saturating_sub(dropped as usize));
        (&mut input).take(MAX_PATH as u64).read_until(0, &mut name)?;
        if name.pop() != Some(0) || name.len() > MAX_PATH {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if version < 4 {
            let length = fixed.len() + 2 + more_flags.map_or(0, |_| 2) + name.len() + 1;
            input.read_exact(&mut [0; 8][..length.next_multiple_of(8) - length])?;
        }
        let flags = [flags & !(EXTENDED | NAME_LENGTH), more_flags.unwrap_or(0)];
        let entry = Entry {
            path: OsStr::from_bytes(&name).as_ref(),
            id: &fixed[STAT_DATA..],
            mode: &fixed[24..28],
            flags,
        };
        if each(entry).is_break() {
            break;
        }
    }
    Ok(())
}

fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_git_index() {
        let entry = |name: &[u8]| [&[1; STAT_DATA + 20][..], b"\0\x01", name].concat();
        let samples = [
            [b"DIRC\0\0\0\x02\0\0\0\x02".to_vec(), entry(b"a\0"), entry(b"b\0")].concat(),
            [b"DIRC\0\0\0\x04\0\0\0\x02".to_vec(), entry(b"\0a/b\0"), entry(b"\x01c\0")].concat(),
        ];
        caisson_testkit::fuzz(&samples, |index| {
            let mut count = 0;
            let _ = read(index, 20, |entry| {
                count += 1;
                assert!(entry.path.as_os_str().len() <= MAX_PATH && count * STAT_DATA < index.len());
                ControlFlow::Continue(())
            });
            assert!(count == 2 || !samples.iter().any(|it| it == index));
        });
    }
}
