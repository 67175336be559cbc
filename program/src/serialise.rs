//! A program as bytes: a magic string, the format version, a checksum of all that follows, the
//! identity of the build that wrote it, and the program.

use std::cell::Cell;
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::{InvalidProgram, Program};

const MAGIC: [u8; 8] = *b"FERRULE\0";

/// Rises when the header changes. The build identity covers the rest.
const FORMAT_VERSION: u32 = 1;

/// Above all that the compiler accepts.
const MAX_DEPTH: usize = 320;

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
        Self::from_body(body)
    }

    /// Reads what follows the header.
    pub fn from_body(body: &[u8]) -> Result<Self, DecodeError> {
        let program: Self = postcard::from_bytes(body).map_err(|_| DecodeError::Corrupt)?;
        program.validate()?;
        Ok(program)
    }
}

/// Reads a field that may hold more of its own kind, to a depth that any stack has room for.
pub(crate) fn nested<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    reader: D,
) -> Result<T, D::Error> {
    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
    if DEPTH.get() == MAX_DEPTH {
        return Err(serde::de::Error::custom("it nests too deeply"));
    }
    DEPTH.set(DEPTH.get() + 1);
    let value = T::deserialize(reader);
    DEPTH.set(DEPTH.get() - 1);
    value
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
    fn a_damaged_body_gives_an_error_or_a_valid_program() {
        let (intact, mut rng) =
            (postcard::to_stdvec(&example()).unwrap(), fastrand::Rng::with_seed(0));
        let accepted = (0..20_000).filter_map(|_| {
            let mut body = intact.clone();
            for _ in 0..rng.usize(1..=3) {
                body[rng.usize(..intact.len())] = if rng.bool() { rng.u8(..) } else { rng.u8(..9) };
            }
            Program::from_body(&body).ok()
        });
        let reread = accepted.map(|program| Program::from_bytes(&program.to_bytes()).unwrap());
        assert!((1..20_000).contains(&reread.count()));
    }

    #[test]
    fn nesting_is_limited() {
        for depth in [MAX_DEPTH, MAX_DEPTH + 1] {
            let mut program = example();
            let wrap = |body, _| vec![crate::Step::Repeat { count: 1, body }];
            program.plan.steps = (0..depth).fold(Vec::new(), wrap);
            assert_eq!(Program::from_bytes(&program.to_bytes()).is_ok(), depth == MAX_DEPTH);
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
