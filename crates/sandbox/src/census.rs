//! Finding, from outside, the process of a run that has a connection.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::fs::{Dir, Mode, OFlags, openat, readlinkat};
use rustix::net::{RecvFlags, SendFlags, recv, send};

/// `SOCK_DIAG_BY_FAMILY`. The layouts are those of `linux/inet_diag.h`.
const BY_FAMILY: u16 = 20;
const INODE_IN_ANSWER: usize = 16 + 68;
/// A run with more descriptors than this cannot slow each of its connections further.
const MAX_LOOKED_AT: usize = 20_000;
/// A program that holds thousands of connections has its next one beside its last.
const NEARBY: usize = 16;

#[derive(Debug)]
pub struct Census {
    proc: OwnedFd,
    diagnostics: Option<OwnedFd>,
    /// The process and the descriptor that were found last.
    last: (u32, u32),
}

impl Census {
    pub(crate) fn new(proc: OwnedFd, diagnostics: Option<OwnedFd>) -> Self {
        Self { proc, diagnostics, last: (0, 0) }
    }

    /// The pid and executable inside of the process that holds this TCP socket now. Where several do, it is
    /// the one with the lowest pid, which is the parent that handed it down.
    pub fn holder(&mut self, from: SocketAddr, to: SocketAddr) -> Option<(u32, Option<String>)> {
        let inode =
            self.ask_kernel(from, to).or_else(|| self.read_tables(from, to)).filter(|inode| *inode != 0)?;
        let (socket, mut budget) = (format!("socket:[{inode}]"), 0..MAX_LOOKED_AT);
        self.last = numbered(&self.directory(".")?).into_iter().find_map(|pid| {
            let table = budget.next().and_then(|_| self.directory(&format!("{pid}/fd")))?;
            let is_it = |number: &u32| {
                readlinkat(&table, number.to_string(), Vec::new())
                    .is_ok_and(|it| it.as_bytes() == socket.as_bytes())
            };
            let mut nearby = (self.last.1..).take(if pid == self.last.0 { NEARBY } else { 0 });
            let anywhere = || numbered(&table).into_iter().zip(&mut budget).map(|it| it.0).find(is_it);
            Some((pid, nearby.find(is_it).or_else(anywhere)?))
        })?;
        let pid = self.last.0;
        let executable = readlinkat(&self.proc, format!("{pid}/exe"), Vec::new());
        Some((pid, executable.ok().map(|path| path.to_string_lossy().into_owned())))
    }

    /// `None` where the kernel has no diagnostics for TCP, or no such socket.
    fn ask_kernel(&self, from: SocketAddr, to: SocketAddr) -> Option<u32> {
        let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let address = |end: SocketAddr| [octets(end.ip()), vec![0; 12]].concat()[..16].to_vec();
        let request = [
            &72u32.to_ne_bytes()[..],
            &BY_FAMILY.to_ne_bytes(),
            &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
            &[0; 8],
            &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
            // Any state.
            &[0xff; 4],
            &from.port().to_be_bytes(),
            &to.port().to_be_bytes(),
            &address(from),
            &address(to),
            // Any interface, and no cookie.
            &[0; 4],
            &[0xff; 8],
        ];
        let (socket, mut answer) = (self.diagnostics.as_ref()?, [0; INODE_IN_ANSWER + 4]);
        send(socket, &request.concat(), SendFlags::empty()).ok()?;
        recv(socket, &mut answer, RecvFlags::DONTWAIT).ok()?;
        // For a connection that is gone, it gives a listener on that port, which has no peer.
        let is_it = answer[4..6] == BY_FAMILY.to_ne_bytes() && answer[22..24] == to.port().to_be_bytes();
        answer.last_chunk().copied().map(u32::from_ne_bytes).filter(|_| is_it)
    }

    /// Slower, since the kernel walks every socket of the machine for it.
    fn read_tables(&self, from: SocketAddr, to: SocketAddr) -> Option<u32> {
        let mapped = |end: SocketAddr| match end.ip() {
            IpAddr::V4(address) => SocketAddr::new(address.to_ipv6_mapped().into(), end.port()),
            IpAddr::V6(_) => end,
        };
        let spelt = |end: SocketAddr| {
            let bytes = octets(end.ip());
            let words = bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
            format!("{}:{:04X}", words.collect::<String>(), end.port())
        };
        [("tcp", from, to), ("tcp6", mapped(from), mapped(to))].into_iter().find_map(|(table, from, to)| {
            let file =
                openat(&self.proc, format!("1/net/{table}"), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
            let (mut rows, ends) =
                (BufReader::new(File::from(file.ok()?)).lines(), format!(" {} {} ", spelt(from), spelt(to)));
            rows.by_ref()
                .map_while(Result::ok)
                .find(|row| row.contains(&ends))?
                .split_whitespace()
                .nth(9)?
                .parse()
                .ok()
        })
    }

    fn directory(&self, path: &str) -> Option<OwnedFd> {
        openat(&self.proc, path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
    }
}

fn numbered(directory: &OwnedFd) -> Vec<u32> {
    let entries = directory.try_clone().ok().and_then(|copy| Dir::new(copy).ok()).into_iter().flatten();
    let numbers =
        entries.map_while(Result::ok).filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok());
    numbers.take(MAX_LOOKED_AT).collect()
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}
