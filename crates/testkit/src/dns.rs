//! The world's name server, which remembers what it was asked.

use std::collections::HashMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE};

use crate::MOCK_HOST;

#[derive(Debug, Default)]
struct Zone {
    /// A name's next answers. The last one repeats.
    answers: HashMap<String, Vec<Ipv4Addr>>,
    asked: Vec<String>,
}

#[derive(Debug)]
pub struct MockDns(Arc<Mutex<Zone>>);

impl MockDns {
    pub(crate) fn start() -> Self {
        let socket = UdpSocket::bind("127.0.0.53:53").unwrap();
        let zone = Arc::new(Mutex::new(Zone::default()));
        let shared = Arc::clone(&zone);
        std::thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut query) {
                if let Some(reply) = shared.lock().unwrap().answer(&query[..length]) {
                    socket.send_to(&reply, client).unwrap();
                }
            }
        });
        Self(zone)
    }

    /// Makes `name` resolve to each of `addresses` in turn.
    pub fn set(&self, name: &str, addresses: &[&str]) {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        self.0.lock().unwrap().answers.insert(name.to_owned(), addresses);
    }

    /// The names whose IPv4 address was asked for.
    pub fn asked(&self) -> Vec<String> {
        self.0.lock().unwrap().asked.clone()
    }
}

impl Zone {
    fn answer(&mut self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        let question = query.questions.first()?;
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        if question.qtype == QTYPE::TYPE(TYPE::A) {
            let name = question.qname.to_string();
            let address = match self.answers.get_mut(&name) {
                Some(addresses) if addresses.len() > 1 => addresses.remove(0),
                Some(addresses) => addresses[0],
                None => MOCK_HOST.parse().unwrap(),
            };
            self.asked.push(name);
            reply.answers.push(ResourceRecord::new(
                question.qname.clone(),
                CLASS::IN,
                0,
                RData::A(address.into()),
            ));
        }
        reply.build_bytes_vec().ok()
    }
}
