//! A program as bytes: a magic string, the format version, a checksum of all that follows, the
//! identity of the build that wrote it, and the program.

use std::sync::LazyLock;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use crate::{InvalidProgram, Program};

const MAGIC: [u8; 8] = *b"FERRULE\0";

/// Rises when the header changes. The build identity covers the rest.
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the bytes are not a serialised Ferrule program")]
    Foreign,
    #[error("the serialised program has format version {0}; this build reads {FORMAT_VERSION}")]
    Version(u32),
    #[error("the serialised program is truncated or corrupt")]
    Corrupt,
    #[error("the program was serialised by Ferrule {0}; this is {this}", this = build_identity())]
    OtherBuild(String),
    #[error(transparent)]
    Invalid(#[from] InvalidProgram),
}

/// The version, and the linker's hash of the binary that holds this code. A cache key that
/// includes it misses on another build's entries.
pub fn build_identity() -> &'static str {
    static IDENTITY: LazyLock<String> = LazyLock::new(|| {
        let hash = buildid::build_id().unwrap_or_default().iter().take(8);
        let hash: String = hash.map(|byte| format!("{byte:02x}")).collect();
        format!("{}+{hash}", env!("CARGO_PKG_VERSION"))
    });
    &IDENTITY
}

impl Program {
    pub fn to_bytes(&self) -> Vec<u8> {
        seal(&(build_identity(), self))
    }

    /// The checksum catches damage, not forgery: a program holds machine code, so load only what
    /// you would run.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        let rest = bytes.strip_prefix(&MAGIC).ok_or(DecodeError::Foreign)?;
        let (version, rest) = rest.split_first_chunk().ok_or(DecodeError::Corrupt)?;
        if *version != FORMAT_VERSION.to_le_bytes() {
            return Err(DecodeError::Version(u32::from_le_bytes(*version)));
        }
        let (checksum, body) = rest.split_first_chunk().ok_or(DecodeError::Corrupt)?;
        if *checksum != xxh3_128(body).to_le_bytes() {
            return Err(DecodeError::Corrupt);
        }
        let (build, body): (&str, _) =
            postcard::take_from_bytes(body).map_err(|_| DecodeError::Corrupt)?;
        if build != build_identity() {
            return Err(DecodeError::OtherBuild(build.into()));
        }
        let program: Self = postcard::from_bytes(body).map_err(|_| DecodeError::Corrupt)?;
        program.validate()?;
        Ok(program)
    }
}

fn seal(contents: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(contents).expect("every length in a program is known");
    [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &xxh3_128(&body).to_le_bytes(), &body].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::validate::tests::example;

    #[test]
    fn a_program_survives_the_round_trip() {
        assert_eq!(Program::from_bytes(&example().to_bytes()).unwrap(), example());
    }

    #[test]
    fn every_flipped_bit_and_truncation_is_noticed() {
        let intact = example().to_bytes();
        for position in 0..intact.len() {
            assert!(Program::from_bytes(&intact[..position]).is_err());
            for bit in 0..8 {
                let mut damaged = intact.clone();
                damaged[position] ^= 1 << bit;
                assert!(Program::from_bytes(&damaged).is_err());
            }
        }
    }

    #[test]
    fn errors_name_their_cause() {
        let message = |bytes: &[u8]| Program::from_bytes(bytes).unwrap_err().to_string();
        assert!(message(b"\x7fELF and more").contains("not a serialised Ferrule program"));
        assert!(message(&[&MAGIC[..], &[9, 0, 0, 0]].concat()).contains("format version 9"));
        assert!(message(&seal(&("0.0.1+ab", example()))).contains("by Ferrule 0.0.1+ab"));
        let mut shrunk = example();
        shrunk.plan.arena_bytes = 1;
        assert!(message(&shrunk.to_bytes()).contains("reaches past"));
    }
}
