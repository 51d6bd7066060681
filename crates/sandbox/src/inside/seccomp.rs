//! The system-call filter: a list of the abilities that a run has no use for.

use std::collections::BTreeMap;
use std::io;

use libc::c_long;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use crate::Identity;

/// Newer than `libc`'s tables. The number is the same on every architecture.
const SYS_OPEN_TREE_ATTR: c_long = 467;
pub(super) const SYS_FCHMODAT2: c_long = 452;
/// One past the last call that was reviewed for this list. Later ones, and the whole x32 ABI, whose
/// numbers have bit 30 set, do not exist for a run.
const FIRST_UNREVIEWED: u32 = 470;

const GROUP: usize = 8;

/// Refused with EPERM.
const FORBIDDEN: &[c_long] = &[
    // Changing the view of the file system, by the old calls and the new.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    libc::SYS_open_by_handle_at,
    libc::SYS_setns,
    // Keyrings are not namespaced: the user's session keyring is inherited.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // Large parts of the kernel that exploits lean on.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    // The machine's own state.
    libc::SYS_syslog,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_iopl,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ioperm,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_modify_ldt,
];

/// Answered with ENOSYS, so that programs fall back to calls whose arguments a filter can see.
const ABSENT: &[c_long] =
    &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

/// Typing into a terminal, the console's selection buffer, and loading a line discipline.
const FORBIDDEN_IOCTLS: [u32; 3] = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32, libc::TIOCSETD as u32];

/// Each of these stays inside the network namespace. Others, vsock above all, do not.
const SOCKET_FAMILIES: [i32; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];

/// The calls that set a file's mode, and which argument the mode is. What a run that root started
/// writes belongs to root on disk, so a set-id bit there would be a way to root for any user.
const MODE_ARGUMENTS: &[(c_long, u8)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (SYS_FCHMODAT2, 2),
    (libc::SYS_openat, 3),
    (libc::SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
];

pub(super) type Calls = BTreeMap<i64, Vec<SeccompRule>>;

pub(super) fn compile(identity: Identity) -> io::Result<BpfProgram> {
    let compile = || {
        let (absent, forbidden) = lists(identity.stand_in.is_some())?;
        Ok::<_, BackendError>([abi_check()?, by_number(&absent), refusing(forbidden)?].concat())
    };
    compile().map_err(io::Error::other)
}

/// It comes first, since the kernel tries a filter out on the foreign ABI too as it loads it.
pub(super) fn abi_check() -> Result<BpfProgram, BackendError> {
    let mut program = refusing(Calls::new())?;
    // The last instruction would allow the call.
    program.pop();
    Ok(program)
}

pub(super) fn load(program: &BpfProgram) -> io::Result<()> {
    seccompiler::apply_filter(program).map_err(|error| match error {
        seccompiler::Error::Prctl(cause) | seccompiler::Error::Seccomp(cause) => cause,
        other => io::Error::other(other),
    })
}

/// A pair stays, unless it is of datagram sockets, which can send to any path.
pub(super) fn forbid_unix_sockets() -> io::Result<()> {
    let filter = || -> Result<BpfProgram, BackendError> {
        let unix = argument(0, SeccompCmpOp::Eq, libc::AF_UNIX.cast_unsigned())?;
        // SOCK_RAW, which stands for SOCK_DGRAM here, has this bit too, and no connected type does.
        let datagrams = has_bits(1, libc::SOCK_DGRAM.cast_unsigned())?;
        let calls = Calls::from([
            (libc::SYS_socket, vec![SeccompRule::new(vec![unix])?]),
            (libc::SYS_socketpair, vec![SeccompRule::new(vec![datagrams])?]),
        ]);
        refusing(calls)
    };
    load(&filter().map_err(io::Error::other)?)
}

pub(super) fn refusing(calls: Calls) -> Result<BpfProgram, BackendError> {
    let refuse = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    SeccompFilter::new(calls, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// The calls that do not exist, and the uses of others that are refused.
pub(super) fn lists(started_by_root: bool) -> Result<(Vec<c_long>, Calls), BackendError> {
    let (mut forbidden, mut absent) = (Calls::new(), ABSENT.to_vec());

    // Without a new user namespace there is no capability with which to make any other kind.
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        forbidden
            .insert(call, vec![SeccompRule::new(vec![has_bits(0, libc::CLONE_NEWUSER.cast_unsigned())?])?]);
    }
    let requests =
        FORBIDDEN_IOCTLS.map(|request| SeccompRule::new(vec![argument(1, SeccompCmpOp::Eq, request)?]));
    forbidden.insert(libc::SYS_ioctl, requests.into_iter().collect::<Result<_, _>>()?);
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        let none_of = SOCKET_FAMILIES.map(|family| argument(0, SeccompCmpOp::Ne, family.cast_unsigned()));
        forbidden.insert(call, vec![SeccompRule::new(none_of.into_iter().collect::<Result<_, _>>()?)?]);
    }
    if started_by_root {
        for &(call, mode) in MODE_ARGUMENTS {
            let bits = [libc::S_ISUID, libc::S_ISGID].map(|bit| SeccompRule::new(vec![has_bits(mode, bit)?]));
            forbidden.insert(call, bits.into_iter().collect::<Result<_, _>>()?);
        }
        absent.push(libc::SYS_openat2);
    }
    Ok((absent, forbidden))
}

/// The kernel reads only the low 32 bits of these arguments, so the filter must too.
pub(super) fn argument(
    index: u8,
    comparison: SeccompCmpOp,
    value: u32,
) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value.into())
}

pub(super) fn has_bits(index: u8, bits: u32) -> Result<SeccompCondition, BackendError> {
    argument(index, SeccompCmpOp::MaskedEq(bits.into()), bits)
}

/// `seccompiler` has one answer for a whole filter and no comparison for the call's number, and loading two filters
/// slows a launch.
pub(super) fn by_number(absent: &[c_long]) -> BpfProgram {
    let failing = |errno: i32| libc::SECCOMP_RET_ERRNO | errno.cast_unsigned();
    let unreviewed = [
        instruction(libc::BPF_JMP | libc::BPF_JGE, FIRST_UNREVIEWED, [0, 1]),
        instruction(libc::BPF_RET, failing(libc::ENOSYS), [0, 0]),
    ];
    [
        answer_each(absent, failing(libc::ENOSYS)),
        unreviewed.into(),
        answer_each(FORBIDDEN, failing(libc::EPERM)),
    ]
    .concat()
}

/// Any other call goes on to what follows, with its number loaded. The kernel tries a filter out on every number as it
/// loads it, so the calls are in sorted groups, all but one of which are skipped.
pub(super) fn answer_each(calls: &[c_long], answer: u32) -> BpfProgram {
    let mut calls: Vec<u32> = calls.iter().map(|call| *call as u32).collect();
    calls.sort_unstable();
    let groups = calls.chunks(GROUP).rfold(Vec::new(), |later: BpfProgram, group| {
        let (count, highest) = (group.len() as u8, group.last().copied().unwrap_or_default());
        let is_it =
            |(call, to_answer): (&u32, u8)| instruction(libc::BPF_JMP | libc::BPF_JEQ, *call, [to_answer, 0]);
        let mut program = vec![instruction(libc::BPF_JMP | libc::BPF_JGT, highest, [count + 2, 0])];
        program.extend(group.iter().zip((1..=count).rev()).map(is_it));
        program.push(instruction(libc::BPF_JMP | libc::BPF_JA, later.len() as u32 + 1, [0, 0]));
        program.push(instruction(libc::BPF_RET, answer, [0, 0]));
        [program, later].concat()
    });
    [vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, [0, 0])], groups].concat()
}

/// A jump skips one number of instructions if its test holds, and the other if not.
fn instruction(code: u32, k: u32, [jt, jf]: [u8; 2]) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer_of(program: &[sock_filter], number: u32) -> Option<u32> {
        let mut at = 1;
        loop {
            let sock_filter { code, jt, jf, k } = *program.get(at)?;
            let holds = match u32::from(code) {
                libc::BPF_RET => return Some(k),
                code if code & 0xf0 == libc::BPF_JA => {
                    at += k as usize;
                    false
                }
                code if code & 0xf0 == libc::BPF_JGT => number > k,
                _ => number == k,
            };
            at += 1 + usize::from(if holds { jt } else { jf });
        }
    }

    #[test]
    fn each_listed_call_is_answered_and_no_other() {
        for calls in (0..=FORBIDDEN.len()).map(|count| &FORBIDDEN[..count]) {
            let program = answer_each(calls, 7);
            for number in 0..FIRST_UNREVIEWED {
                assert_eq!(
                    answer_of(&program, number),
                    calls.contains(&number.into()).then_some(7),
                    "{number}"
                );
            }
        }
    }
}
