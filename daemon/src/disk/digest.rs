//! Naming contents by their SHA-256, without holding them in memory.

use std::io::{self, ErrorKind, Read};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The SHA-256 of some contents, in hex: their name in the store.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display,
)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(bytes)))
    }

    pub fn of_stream(mut contents: impl Read) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        io::copy(&mut contents, &mut hasher)?;
        Ok(Self(hex::encode(hasher.finalize())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Passes the contents through, and fails at their end unless they have
    /// this digest. `mismatch` is the kind and the message of that error.
    pub fn verifying<R: Read>(
        &self,
        contents: R,
        mismatch: (ErrorKind, String),
    ) -> impl Read + use<R> {
        Verifying {
            contents,
            hasher: Sha256::new(),
            expected: self.clone(),
            mismatch,
        }
    }
}

/// A digest becomes a file's name, so nothing else may pass for one.
impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Ok(Self(text))
        } else {
            Err("invalid digest")
        }
    }
}

struct Verifying<R> {
    contents: R,
    hasher: Sha256,
    expected: Digest,
    mismatch: (ErrorKind, String),
}

impl<R: Read> Read for Verifying<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.contents.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        let at_end = count == 0 && !buffer.is_empty();
        if at_end && hex::encode(self.hasher.clone().finalize()) != self.expected.0 {
            return Err(io::Error::new(self.mismatch.0, &*self.mismatch.1));
        }
        Ok(count)
    }
}
