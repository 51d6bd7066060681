//! The system-call filter without namespaces: the usual one, what reaches the host's processes and files past
//! Landlock, and the calls that go to init.

use std::io;

use libc::c_long;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::{metadata, processes};
use crate::Landlock;
use crate::inside::seccomp::{Calls, abi_check, answer_each, argument, by_number, lists};

const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

/// The host's System V objects and message queues, and watches on its whole file systems.
const ABSENT: &[c_long] = &[
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_fanotify_init,
    SYS_FILE_SETATTR,
];
/// Programs know how to do without extended attributes.
const UNSUPPORTED: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    SYS_SETXATTRAT,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    SYS_REMOVEXATTRAT,
];
/// They would send a packet by another way, or before init has connected the socket.
const FORBIDDEN_OPTIONS: [(i32, i32); 6] = [
    (libc::IPPROTO_IP, libc::IP_OPTIONS),
    (libc::IPPROTO_IPV6, libc::IPV6_RTHDR),
    (libc::IPPROTO_IPV6, libc::IPV6_2292RTHDR),
    (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
    (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
    (libc::IPPROTO_TCP, libc::TCP_ULP),
];
/// The first would share a port with a server of the host's. Resolvers give up without the others.
const IGNORED_OPTIONS: [(i32, i32); 3] = [
    (libc::SOL_SOCKET, libc::SO_REUSEPORT),
    (libc::IPPROTO_IP, libc::IP_RECVERR),
    (libc::IPPROTO_IPV6, libc::IPV6_RECVERR),
];
/// The families of requests with which file systems change a file that is only open for reading.
const FILE_SYSTEM_REQUESTS: [u32; 5] = [b'f' as u32, b'v' as u32, b'X' as u32, 0x94, 0xf5];
/// Among them, FIEMAP and the two that clone into a file that is open for writing.
const HARMLESS_REQUESTS: [u32; 3] = [0xc020_660b, 0x4004_9409, 0x4020_940d];
const WRITING_REQUEST: u32 = 0x4000_0000;
const F_SETOWN_EX: i32 = 15;
const OWNER_REQUESTS: [i32; 2] = [0x8901, 0x8902];

type Test = (u8, SeccompCmpOp, i32);

#[derive(Default)]
struct Piece(Calls);

impl Piece {
    fn always(mut self, calls: &[c_long]) -> Self {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
        self
    }

    /// When each of `tests` holds for its argument.
    fn when(&mut self, call: c_long, tests: &[Test]) -> Result<(), BackendError> {
        let conditions = tests
            .iter()
            .map(|(index, comparison, value)| argument(*index, comparison.clone(), value.cast_unsigned()));
        self.0.entry(call).or_default().push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
        Ok(())
    }

    fn options(&mut self, options: &[(i32, i32)]) -> Result<(), BackendError> {
        options
            .iter()
            .try_for_each(|(level, name)| self.when(libc::SYS_setsockopt, &[(1, Eq, *level), (2, Eq, *name)]))
    }

    /// What it does not match goes on to the next piece. `seccompiler` has neither that nor notification.
    fn answering(self, answer: u32) -> Result<BpfProgram, BackendError> {
        let filter = SeccompFilter::new(
            self.0,
            SeccompAction::Allow,
            SeccompAction::Log,
            std::env::consts::ARCH.try_into()?,
        )?;
        let mut program = BpfProgram::try_from(filter)?;
        for (left, instruction) in
            program.iter_mut().rev().enumerate().filter(|it| it.1.code == libc::BPF_RET as u16)
        {
            match instruction.k {
                libc::SECCOMP_RET_ALLOW => {
                    (instruction.code, instruction.k) = ((libc::BPF_JMP | libc::BPF_JA) as u16, left as u32)
                }
                libc::SECCOMP_RET_LOG => instruction.k = answer,
                _ => {}
            }
        }
        Ok(program)
    }
}

/// Init's own process group must be the present one.
pub(super) fn compile(landlock: Landlock) -> io::Result<Vec<libc::sock_filter>> {
    let convert =
        |it: seccompiler::sock_filter| libc::sock_filter { code: it.code, jt: it.jt, jf: it.jf, k: it.k };
    let allow = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
    Ok(pieces(landlock).map_err(io::Error::other)?.into_iter().map(convert).chain([allow]).collect())
}

fn pieces(landlock: Landlock) -> Result<BpfProgram, BackendError> {
    let failing = |errno: i32| libc::SECCOMP_RET_ERRNO | errno.cast_unsigned();
    let (mut absent, mut usual) = lists(rustix::process::geteuid().is_root())?;
    // Init makes every socket.
    usual.remove(&libc::SYS_socket);
    absent.extend(ABSENT);
    absent.extend((!landlock.covers_signals()).then_some(libc::SYS_pidfd_send_signal));
    absent.extend((landlock.abi() < 3).then_some(libc::SYS_openat2));
    Ok([
        abi_check()?,
        by_number(&absent),
        forbidden(Piece(usual), landlock)?.answering(failing(libc::EPERM))?,
        answer_each(UNSUPPORTED, failing(libc::EOPNOTSUPP)),
        ignored()?.answering(failing(0))?,
        answer_each(&always_brokered(landlock), libc::SECCOMP_RET_USER_NOTIF),
        sometimes_brokered()?.answering(libc::SECCOMP_RET_USER_NOTIF)?,
    ]
    .concat())
}

fn forbidden(mut piece: Piece, landlock: Landlock) -> Result<Piece, BackendError> {
    let has = |index, bits: i32| (index, MaskedEq(bits.cast_unsigned().into()), bits);
    piece.options(&FORBIDDEN_OPTIONS)?;
    for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        piece.when(call, &[has(flags, libc::MSG_FASTOPEN)])?;
    }
    piece.when(libc::SYS_socketpair, &[(0, Ne, libc::AF_UNIX)])?;
    // A listener of the run's own would answer before init.
    piece.when(libc::SYS_seccomp, &[has(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32)])?;
    piece.when(libc::SYS_clone, &[has(0, libc::CLONE_PARENT)])?;
    piece.when(libc::SYS_setpgid, &[(1, Eq, rustix::process::getpgrp().as_raw_pid())])?;
    piece.when(libc::SYS_setpriority, &[(0, Ne, 0)])?;
    piece.when(libc::SYS_ioprio_set, &[(0, Ne, 1)])?;
    for family in FILE_SYSTEM_REQUESTS {
        let is_of_family =
            (1, MaskedEq((WRITING_REQUEST | 0xff00).into()), (WRITING_REQUEST | family << 8).cast_signed());
        let others = HARMLESS_REQUESTS
            .iter()
            .filter(|it| *it >> 8 & 0xff == family)
            .map(|it| (1, Ne, it.cast_signed()));
        piece.when(libc::SYS_ioctl, &[is_of_family].into_iter().chain(others).collect::<Vec<_>>())?;
    }
    if !landlock.covers_socket_paths() {
        // Such a socket can send to any path. SOCK_RAW has this bit too, and no connected type does.
        piece.when(libc::SYS_socketpair, &[has(1, libc::SOCK_DGRAM)])?;
    }
    if !landlock.covers_signals() {
        [libc::F_SETOWN, F_SETOWN_EX]
            .iter()
            .try_for_each(|order| piece.when(libc::SYS_fcntl, &[(1, Eq, *order)]))?;
        OWNER_REQUESTS.iter().try_for_each(|request| piece.when(libc::SYS_ioctl, &[(1, Eq, *request)]))?;
    }
    if landlock.abi() < 3 {
        piece = piece.always(&[libc::SYS_truncate]);
        for without_writing in [libc::O_RDONLY, libc::O_ACCMODE] {
            let truncates =
                |index| (index, MaskedEq((libc::O_TRUNC | 3) as u64), libc::O_TRUNC | (without_writing & 3));
            piece.when(libc::SYS_openat, &[truncates(2)])?;
            #[cfg(target_arch = "x86_64")]
            piece.when(libc::SYS_open, &[truncates(1)])?;
        }
    }
    Ok(piece)
}

/// These succeed and do nothing.
fn ignored() -> Result<Piece, BackendError> {
    let mut piece = Piece::default();
    piece.options(&IGNORED_OPTIONS)?;
    // Init could not read the calls of such a process, nor count the orphans of the other.
    piece.when(libc::SYS_prctl, &[(0, Eq, libc::PR_SET_DUMPABLE)])?;
    piece.when(libc::SYS_prctl, &[(0, Eq, libc::PR_SET_CHILD_SUBREAPER)])?;
    Ok(piece)
}

fn always_brokered(landlock: Landlock) -> Vec<c_long> {
    let sockets = [
        libc::SYS_socket,
        libc::SYS_connect,
        libc::SYS_bind,
        libc::SYS_listen,
        libc::SYS_accept,
        libc::SYS_accept4,
        libc::SYS_getsockname,
    ];
    let signals = if landlock.covers_signals() { &[][..] } else { &processes::SIGNALLING };
    [&sockets, metadata::CALLS, signals].concat()
}

fn sometimes_brokered() -> Result<Piece, BackendError> {
    let mut piece = Piece::default();
    for (call, target) in processes::STEERING {
        piece.when(call, &[(target, Ne, 0)])?;
    }
    piece.when(libc::SYS_ioctl, &[(1, Eq, libc::TIOCGPTPEER as i32)])?;
    // As resolvers call them.
    piece.when(libc::SYS_recvmsg, &[(2, Eq, 0)])?;
    let wants_sender = SeccompCondition::new(4, SeccompCmpArgLen::Qword, Ne, 0)?;
    piece.0.insert(libc::SYS_recvfrom, vec![SeccompRule::new(vec![wants_sender])?]);
    Ok(piece)
}
