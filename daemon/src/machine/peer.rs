//! A D-Bus connection straight to systemd, with no bus between.
//!
//! zbus makes and parses the messages, but its `Connection` cannot be used: on
//! this socket systemd signs signals with its well-known name, which zbus takes
//! for a broken stream.

use std::{collections::VecDeque, path::Path};

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};
use zbus::{Message, message::Type};

/// A header's sender field, up to the end of systemd's name.
const SENDER: &[u8] = b"\0\0\0org.freedesktop.systemd1\0";
/// The part of a header that has a fixed size.
const FIXED: usize = 16;
/// D-Bus's own limit.
const MAX_MESSAGE: usize = 128 << 20;

pub struct Peer {
    stream: BufReader<UnixStream>,
    /// The `JobRemoved` signals that came while a reply was awaited.
    removed_jobs: VecDeque<Message>,
}

/// systemd sends every signal without a subscription. All the other signals are dropped.
fn is_job_removed(message: &Message) -> bool {
    let header = message.header();
    header
        .member()
        .is_some_and(|name| name.as_str() == "JobRemoved")
}

impl Peer {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let mut stream = BufReader::new(UnixStream::connect(socket).await?);
        let user = hex::encode(nix::unistd::geteuid().to_string());
        // systemd overlooks a message that comes in one piece with BEGIN.
        let greeting = format!("\0AUTH EXTERNAL {user}\r\nBEGIN\r\n");
        stream.write_all(greeting.as_bytes()).await?;
        let mut answer = String::new();
        stream.read_line(&mut answer).await?;
        ensure!(answer.starts_with("OK "), "it answers {answer:?}");
        Ok(Self {
            stream,
            removed_jobs: VecDeque::new(),
        })
    }

    async fn receive(&mut self) -> Result<Message> {
        let mut bytes = vec![0; FIXED];
        self.stream.read_exact(&mut bytes).await?;
        // systemd writes in the machine's own byte order.
        let length = |at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|n| bytes[at + n])) as usize;
        let (body, header) = (length(4), FIXED + length(12).next_multiple_of(8));
        ensure!(header + body <= MAX_MESSAGE, "a message is too long");
        bytes.resize(header + body, 0);
        self.stream.read_exact(&mut bytes[FIXED..]).await?;
        let mut fields = bytes[..header].windows(SENDER.len());
        if let Some(at) = fields.position(|field| field == SENDER) {
            // With a colon in front, any name passes for a unique one.
            bytes[at + 3] = b':';
        }
        Ok(Message::from_parts(bytes, &mut Vec::new())?)
    }

    pub async fn call(&mut self, call: Message) -> Result<Message> {
        self.stream.write_all(call.data()).await?;
        loop {
            let message = self.receive().await?;
            if message.header().reply_serial() == Some(call.primary_header().serial_num()) {
                return match message.message_type() {
                    Type::Error => Err(zbus::Error::from(message).into()),
                    _ => Ok(message),
                };
            }
            if is_job_removed(&message) {
                self.removed_jobs.push_back(message);
            }
        }
    }

    /// The oldest `JobRemoved` signal that has not been taken.
    pub async fn removed_job(&mut self) -> Result<Message> {
        if let Some(signal) = self.removed_jobs.pop_front() {
            return Ok(signal);
        }
        loop {
            let message = self.receive().await?;
            if is_job_removed(&message) {
                return Ok(message);
            }
        }
    }
}
