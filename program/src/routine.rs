//! The operations that a library performs whole.

use serde::{Deserialize, Serialize};

use crate::{ElementType, TensorType};

/// A routine describes its own sizes and types, so it runs on plain dense row-major memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Routine {
    /// The lower factor of each of `batch` matrices, from its lower triangle.
    Cholesky { element: ElementType, batch: usize, order: usize },
}

impl Routine {
    pub fn operand_types(&self) -> Vec<TensorType> {
        self.result_types()
    }

    pub fn result_types(&self) -> Vec<TensorType> {
        match *self {
            Self::Cholesky { element, batch, order } => {
                vec![TensorType::new(element, &[batch, order, order])]
            }
        }
    }

    pub fn flops(&self) -> f64 {
        match *self {
            Self::Cholesky { batch, order, .. } => batch as f64 * (order as f64).powi(3) / 3.0,
        }
    }
}
