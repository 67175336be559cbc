//! A driver's own way of moving device memory between processes.

use crate::{Result, Span};

/// Is asked again and again during a wait, and ends the wait with its error.
pub type Patience<'a> = &'a dyn Fn() -> Result<()>;

/// One device's means of joining the devices of a job, each of which has a *rank*.
pub trait Fabric: Send + Sync {
    /// A name by which they all find each other. One of them makes it.
    fn new_name(&self) -> Result<Vec<u8>>;

    /// Blocks until every rank has called it.
    fn join(
        &self,
        name: &[u8],
        rank: usize,
        ranks: usize,
        patience: Patience,
    ) -> Result<Box<dyn Link>>;
}

/// Those between two ranks pair up in order.
pub struct Transfer {
    pub is_send: bool,
    pub peer: usize,
    pub span: Span,
}

pub trait Link {
    /// Blocks until all the transfers have ended. After an error it is not to be used again.
    ///
    /// # Safety
    /// The memory is allocated, and no work writes what is sent or uses what is received.
    unsafe fn exchange(&mut self, transfers: &[Transfer], patience: Patience) -> Result<()>;
}
