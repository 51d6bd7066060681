//! What a signature is asked for, told from the bytes that are to be signed.

use ssh_agent_lib::proto::extension::SessionBind;
use ssh_agent_lib::ssh_encoding::{Decode, Encode};

use super::{Key, one_line};

/// RFC 4252, section 7.
const USERAUTH_REQUEST: u8 = 50;
const HOST_BOUND: &str = "publickey-hostbound-v00@openssh.com";

/// What one connection to the agent has proved about the server that it is for.
#[derive(Debug, Default)]
pub enum Session {
    #[default]
    Unbound,
    Bound(Box<SessionBind>),
    /// Forwarded to another machine, or caught in a false claim.
    Spoilt,
}

impl Session {
    /// OpenSSH's `session-bind`: the server's signature shows whose session this is. Returns whether it holds.
    pub fn bind(&mut self, bind: SessionBind) -> bool {
        let holds = matches!(self, Self::Unbound) && !bind.is_forwarding && bind.verify_signature().is_ok();
        *self = if holds { Self::Bound(Box::new(bind)) } else { Self::Spoilt };
        holds
    }
}

impl Key {
    /// `Err` says why the key will not sign this.
    pub fn permits(&self, session: &Session, data: &[u8]) -> Result<(), &'static str> {
        match (session, data.strip_prefix(b"SSHSIG")) {
            (Session::Spoilt, _) => Err("it is not lent through a forwarded agent"),
            (_, Some(_)) if !self.signs_commits => Err("it signs commits only with `sign_commits = true`"),
            (_, Some(rest)) if String::decode(&mut &*rest).is_ok_and(|namespace| namespace == "git") => {
                Ok(())
            }
            (_, Some(_)) => Err("it signs for git and nothing else"),
            (Session::Unbound, None) => {
                Err("the client did not say which server it is for, as OpenSSH 8.9 and later do")
            }
            (Session::Bound(bind), None) if !self.host_keys.contains(&one_line(&bind.host_key)) => {
                Err("the server is not one of its hosts")
            }
            (Session::Bound(bind), None) => {
                self.is_login(bind, data).ok_or("it signs logins and nothing else")
            }
        }
    }

    fn is_login(&self, bind: &SessionBind, mut data: &[u8]) -> Option<()> {
        let data = &mut data;
        let encoded = |key: &ssh_key::public::KeyData| {
            let mut bytes = Vec::new();
            key.encode(&mut bytes).ok().map(|()| bytes)
        };
        let (session, message) = (Vec::<u8>::decode(data).ok()?, u8::decode(data).ok()?);
        let [_user, service, method] = [(); 3].map(|()| String::decode(data).ok());
        let (is_signed, _algorithm, key) =
            (u8::decode(data).ok()?, String::decode(data).ok()?, Vec::<u8>::decode(data).ok()?);
        let is_for_its_server = match method?.as_str() {
            HOST_BOUND => Vec::<u8>::decode(data).ok()? == encoded(&bind.host_key)?,
            method => method == "publickey",
        };
        let is_request =
            (message, is_signed) == (USERAUTH_REQUEST, 1) && service? == "ssh-connection" && data.is_empty();
        (is_request && is_for_its_server && session == bind.session_id && key == encoded(&self.public()?)?)
            .then_some(())
    }
}

#[cfg(test)]
mod tests {
    use ssh_key::public::{Ed25519PublicKey, KeyData};
    use ssh_key::{Algorithm, Signature};

    use super::*;
    use crate::ssh::Holder;

    fn field(bytes: impl AsRef<[u8]>) -> Vec<u8> {
        [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
    }

    #[test]
    fn fuzz_sign_requests() {
        let [own, host] = [1, 2].map(|byte| KeyData::from(Ed25519PublicKey([byte; 32])));
        let [own_field, host_field] =
            [1, 2].map(|byte| field([field("ssh-ed25519"), field([byte; 32])].concat()));
        let (public, host_keys) = (one_line(&own), vec![one_line(&host)]);
        let key = Key { public, host_keys, signs_commits: true, holder: Holder::Agent("/none".into()) };
        let signature = Signature::new(Algorithm::Ed25519, [0; 64]).unwrap();
        let bind = SessionBind { host_key: host, session_id: vec![7; 32], signature, is_forwarding: false };
        let bound = Session::Bound(Box::new(bind));

        let (head, commit) =
            ([field([7; 32]), vec![USERAUTH_REQUEST]].concat(), [b"SSHSIG", &field("git")[..]].concat());
        let login = |method| {
            let names = ["git", "ssh-connection", method].map(field).concat();
            [&head[..], &names, &[1], &field("ssh-ed25519"), &own_field].concat()
        };
        let samples = [login("publickey"), [&login(HOST_BOUND)[..], &host_field].concat(), commit.clone()];
        assert!(samples.iter().all(|sample| key.permits(&bound, sample).is_ok()));
        let endings = [own_field.clone(), [own_field.clone(), host_field].concat()];
        caisson_testkit::fuzz(&samples, |data| {
            let is_login = data.starts_with(&head) && endings.iter().any(|it| data.ends_with(it));
            assert!(key.permits(&bound, data).is_err() || is_login || data.starts_with(&commit));
            assert_eq!(key.permits(&Session::Unbound, data).is_ok(), data.starts_with(&commit));
            assert!(key.permits(&Session::Spoilt, data).is_err());
        });
    }
}
