//! Calls from a program into its client's code.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HostCall {
    /// Hands the first operand to the client.
    Send { channel: i64 },
    /// Fills the first result with data from the client.
    Receive { channel: i64 },
    /// A handler that is looked up by name.
    Custom {
        target: String,
        attributes: Vec<(String, HostAttribute)>,
        /// Pairs of a result and an operand that the handler updates in place: it must find the
        /// operand's data in the result's memory, and be given that memory for both.
        aliases: Vec<(usize, usize)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HostAttribute {
    /// One element, little-endian.
    Scalar(crate::ElementType, Vec<u8>),
    Array(crate::ElementType, Vec<u8>),
    Text(Vec<u8>),
    Dictionary(Vec<(String, HostAttribute)>),
}
