//! Just enough netlink to send a few fixed requests, so that users need neither `ip` nor `nft`.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with,
};

const HEADER: usize = 16;
const NESTED: u16 = 0x8000;
pub(super) const CREATE: u16 = (libc::NLM_F_CREATE | libc::NLM_F_ACK) as u16;

/// A run of type-length-value attributes.
#[derive(Debug, Default, Clone)]
pub(super) struct Attributes(Vec<u8>);

impl Attributes {
    pub(super) fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend((4 + value.len() as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub(super) fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    /// A number in network byte order, as nftables wants all of them.
    pub(super) fn number(self, kind: u16, value: i32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub(super) fn nested(self, kind: u16, inner: &Self) -> Self {
        self.bytes(kind | NESTED, &inner.0)
    }
}

/// `fixed` is the family's own header, a multiple of four bytes long.
pub(super) fn message(kind: u16, flags: u16, fixed: &[u8], attributes: &Attributes) -> Vec<u8> {
    let length = (HEADER + fixed.len() + attributes.0.len()) as u32;
    let flags = flags | libc::NLM_F_REQUEST as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], fixed, &attributes.0]
        .concat()
}

#[derive(Debug)]
pub(super) struct Socket(OwnedFd);

impl Socket {
    /// `None` is the routing protocol.
    pub(super) fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        Ok(Self(socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    /// Sends `messages` together, and demands `expected` acknowledgements and no error.
    pub(super) fn request(&self, messages: &[Vec<u8>], expected: usize) -> io::Result<()> {
        send(&self.0, &messages.concat(), SendFlags::empty())?;
        // The kernel works during `send`, so every answer is already there, each in its own datagram.
        let mut answer = [0; HEADER + 4];
        for _ in 0..expected {
            recv(&self.0, &mut answer, RecvFlags::DONTWAIT)?;
            let [_, _, _, _, kind_0, kind_1, .., a, b, c, d] = answer;
            match (i32::from(u16::from_ne_bytes([kind_0, kind_1])), i32::from_ne_bytes([a, b, c, d])) {
                (libc::NLMSG_ERROR, 0) => {}
                (libc::NLMSG_ERROR, code) => return Err(io::Error::from_raw_os_error(code.saturating_neg())),
                _ => return Err(Errno::PROTO.into()),
            }
        }
        Ok(())
    }
}
