//! The processors that Refit is built for.

use std::{env::consts::ARCH, fmt, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail};

/// It is displayed as Debian and image registries name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    /// This machine's.
    pub fn host() -> Result<Self> {
        let mut all = [Self::Amd64, Self::Arm64].into_iter();
        let found = all.find(|architecture| architecture.target().starts_with(ARCH));
        found.with_context(|| format!("Refit is built for amd64 and arm64, and not for {ARCH}"))
    }

    /// The one that a program was built for.
    pub fn of(program: &Path) -> Result<Self> {
        let mut header = [0; 20];
        let read = File::open(program).and_then(|mut file| file.read_exact(&mut header));
        read.with_context(|| format!("cannot read {}", program.display()))?;
        match header {
            [0x7f, b'E', b'L', b'F', .., 62, 0] => Ok(Self::Amd64),
            [0x7f, b'E', b'L', b'F', .., 183, 0] => Ok(Self::Arm64),
            _ => bail!("{} is no program for amd64 or arm64", program.display()),
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Amd64 => Self::Arm64,
            Self::Arm64 => Self::Amd64,
        }
    }

    /// Rust's name for it.
    pub fn target(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64-unknown-linux-gnu",
            Self::Arm64 => "aarch64-unknown-linux-gnu",
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}
