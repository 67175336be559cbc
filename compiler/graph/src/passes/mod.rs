//! The passes that need to see more than one operation.

mod combine;
mod control_flow;
mod counters;
mod fused_multiply_add;
mod hoist;
mod trip_count;
mod window_update;

use crate::{Builder, Graph};

/// An equal graph that is cheaper to run.
pub fn optimize(graph: &Graph) -> Graph {
    let mut builder = Builder::new(graph.parameter_types().to_vec());
    let parameters: Vec<_> = graph.parameters().collect();
    let results = control_flow::copy_optimized(&mut builder, graph, &parameters);
    combine::combine(&builder.finish(&results))
}
