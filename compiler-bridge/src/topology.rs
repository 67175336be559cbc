//! `PjRtTopologyDescriptionProto`, the envelope in which clients expect a serialised topology.

use prost::Message;

use crate::Error;
use crate::error::invalid;

/// Clients find the plugin that can open it by the platform's name.
pub fn seal_topology(platform: &str, contents: Vec<u8>) -> Vec<u8> {
    let contents = AnyProto { type_url: "ferrule/topology".into(), value: contents };
    TopologyProto { platform: platform.into(), contents }.encode_to_vec()
}

pub fn open_topology(bytes: &[u8]) -> Result<Vec<u8>, Error> {
    let topology = TopologyProto::decode(bytes)
        .map_err(|error| invalid!("the topology is malformed: {error}"))?;
    Ok(topology.contents.value)
}

#[derive(Message)]
struct TopologyProto {
    #[prost(string, tag = "2")]
    platform: String,
    #[prost(message, required, tag = "9")]
    contents: AnyProto,
}

#[derive(Message)]
struct AnyProto {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}
