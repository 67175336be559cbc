//! Calls from a program to what lies outside its device: its client's code, and its peers.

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
    /// Exchanges data with other devices. In a plan it only starts the exchange: up to its
    /// [`Await`](Self::Await), no step writes the operand or touches the result.
    Collective(crate::Collective),
    /// Waits for the collective that has the same operand and result.
    Await,
}

impl HostCall {
    /// Whether the runtime serves it, and not the client.
    pub fn is_among_devices(&self) -> bool {
        matches!(self, Self::Collective(_) | Self::Await)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum HostAttribute {
    /// One element, little-endian.
    Scalar(crate::ElementType, Vec<u8>),
    Array(crate::ElementType, Vec<u8>),
    Text(Vec<u8>),
    Dictionary(#[serde(deserialize_with = "crate::nested")] Vec<(String, HostAttribute)>),
}
