//! The operations that a library performs whole.

use serde::{Deserialize, Serialize};

use crate::{Dims, ElementType, TensorType};

/// A routine describes its own sizes and types, so it runs on plain dense row-major memory. It does
/// the same to each of `batch` items, and each operand and result has that leading axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Routine {
    /// On a `rows` by `columns` matrix of `f32`, `f64`, `c64` or `c128`.
    Matrix { op: MatrixOp, element: ElementType, batch: usize, rows: usize, columns: usize },
    /// From `pivots` row swaps, the order in which they leave `rows` rows. Both are `i32`.
    Permutation { batch: usize, pivots: usize, rows: usize },
    /// `complex` is `c64` or `c128`, and `lengths` are those of the signal, not of the spectrum.
    Fft { kind: FftKind, complex: ElementType, batch: usize, lengths: Dims },
    /// A stable ascending sort of 32- or 64-bit integers or floats. All zeros of a float type are
    /// equal, denormals among them, and so are all NaNs, which come last.
    Sort { element: ElementType, batch: usize, length: usize },
    /// The `i32` indices of the `keep` least keys, which are `u32` or `u64`, in stable order.
    Argsort { key: ElementType, batch: usize, length: usize, keep: usize },
    /// A `u64` that no earlier call in this process gave. It is the only routine with an effect.
    Nonce,
}

/// Results are stored as by the LAPACK routine named, but row-major. Where that routine would
/// report a failure, they are all NaN. Unless noted, the matrix is the only operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MatrixOp {
    /// `potrf` of the lower triangle. The upper one is copied.
    Cholesky,
    /// From a real upper factor `R` and a vector `w`, the upper factor of `RᵀR + wwᵀ`.
    CholeskyUpdate,
    /// `getrf`: the factors, the pivots counted from zero, and their permutation. Never fails.
    Lu,
    /// `trsm`. Operands: the triangle, then the matrix of right-hand sides.
    TriangularSolve(Triangle),
    /// `gtsv`. Operands: the lower, main and upper diagonals, each `rows` long, then the matrix of
    /// right-hand sides. With `perturb`, a vanishing pivot is replaced by a small one.
    TridiagonalSolve { perturb: bool },
    /// `geqrf`: the factors, and the reflectors' scales.
    Qr,
    /// `geqp3`. A second operand marks the columns that go first. Gives the factors, the columns'
    /// order counted from one, and the reflectors' scales.
    PivotedQr,
    /// `ungqr`. The second operand holds the scales.
    HouseholderProduct { reflectors: usize },
    /// `unmqr` from the left. Operands: a column for each reflector, their scales, the matrix.
    ApplyReflectors { reflectors: usize, adjoint: bool },
    /// `gehrd`: the reduced matrix, and the reflectors' scales.
    Hessenberg,
    /// `hetrd` of the lower triangle: the matrix, its two diagonals, and the reflectors' scales.
    Tridiagonal,
    /// `heevd` of the lower triangle: the vectors, then the ascending values.
    Eigh,
    /// `geev`: the values, then the left and right vectors that are asked for. All are complex.
    Eig { left: bool, right: bool },
    /// `gees`: the Schur form, then its vectors if they are asked for.
    Schur { vectors: bool },
    /// `gesdd`: the values, then `U` and `Vᴴ` if they are asked for, which are square if `full`.
    Svd { vectors: bool, full: bool },
}

/// How a triangular solve reads its triangle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Triangle {
    /// Whether it stands to the left of the unknown.
    pub left: bool,
    /// Which half is read, before any transposition.
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transpose: bool,
    pub conjugate: bool,
}

/// The inverses divide by the number of points. A real signal's spectrum has the first
/// `n / 2 + 1` bins of the last axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum FftKind {
    Fft,
    Ifft,
    Rfft,
    Irfft,
}

/// The element type and shape of each operand and of each result, for one item of the batch.
type Ports = [Vec<(ElementType, Vec<usize>)>; 2];

impl Routine {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Matrix { op, .. } => op.into(),
            Self::Permutation { .. } => "permutation",
            Self::Fft { kind, .. } => kind.into(),
            Self::Sort { .. } => "sort",
            Self::Argsort { .. } => "argsort",
            Self::Nonce => "nonce",
        }
    }

    pub fn batch(&self) -> usize {
        match *self {
            Self::Matrix { batch, .. }
            | Self::Permutation { batch, .. }
            | Self::Fft { batch, .. }
            | Self::Sort { batch, .. }
            | Self::Argsort { batch, .. } => batch,
            Self::Nonce => 1,
        }
    }

    /// The same routine on another number of items.
    pub fn with_batch(&self, count: usize) -> Self {
        let mut routine = self.clone();
        if let Self::Matrix { batch, .. }
        | Self::Permutation { batch, .. }
        | Self::Fft { batch, .. }
        | Self::Sort { batch, .. }
        | Self::Argsort { batch, .. } = &mut routine
        {
            *batch = count;
        }
        routine
    }

    pub fn operand_types(&self) -> Vec<TensorType> {
        self.batched(&self.ports()[0])
    }

    pub fn result_types(&self) -> Vec<TensorType> {
        self.batched(&self.ports()[1])
    }

    pub fn flops(&self) -> f64 {
        let each = match *self {
            Self::Matrix { op, element, rows, columns, .. } => {
                op.flops(rows as f64, columns as f64) * if element.is_complex() { 4.0 } else { 1.0 }
            }
            Self::Fft { kind, ref lengths, .. } => {
                let real = matches!(kind, FftKind::Rfft | FftKind::Irfft);
                n_log_n(lengths.iter().product()) * if real { 2.5 } else { 5.0 }
            }
            Self::Permutation { .. } | Self::Sort { .. } | Self::Argsort { .. } | Self::Nonce => {
                0.0
            }
        };
        each * self.batch() as f64
    }

    /// A rough time for the whole batch on one core.
    pub fn nanoseconds(&self) -> f64 {
        let batch = self.batch() as f64;
        let work = match *self {
            Self::Matrix { op, rows, columns, .. } => {
                let (overhead, flops_per_nanosecond) = match op {
                    MatrixOp::Eigh | MatrixOp::Svd { .. } => (1000.0, 20.0),
                    MatrixOp::Eig { .. } | MatrixOp::Schur { .. } => (1000.0, 12.0),
                    _ => (0.0, 150.0),
                };
                batch * (overhead + (rows * columns) as f64) + self.flops() / flops_per_nanosecond
            }
            Self::Permutation { rows, .. } => batch * rows as f64,
            Self::Fft { .. } => self.flops() / 70.0,
            Self::Argsort { length, keep, .. } if keep < length / 8 => {
                batch * (0.2 * length as f64 + 2.0 * n_log_n(keep))
            }
            Self::Sort { length, .. } | Self::Argsort { length, .. } => {
                batch * 0.2 * n_log_n(length)
            }
            Self::Nonce => 0.0,
        };
        work + 20.0 * batch
    }

    fn batched(&self, ports: &[(ElementType, Vec<usize>)]) -> Vec<TensorType> {
        let batched = |shape: &[usize]| [&[self.batch()], shape].concat();
        ports.iter().map(|(element, shape)| TensorType::new(*element, &batched(shape))).collect()
    }

    fn ports(&self) -> Ports {
        let index = ElementType::I32;
        let (operand, result) = match *self {
            Self::Matrix { op, element, rows, columns, .. } => {
                return op.ports(element, rows, columns);
            }
            Self::Permutation { pivots, rows, .. } => ((index, vec![pivots]), (index, vec![rows])),
            Self::Fft { kind, complex, ref lengths, .. } => {
                let mut bins = lengths.to_vec();
                if let Some(last) = bins.last_mut().filter(|last| **last > 0) {
                    *last = *last / 2 + 1;
                }
                let real = (complex.component(), lengths.to_vec());
                let whole = (complex, lengths.to_vec());
                match kind {
                    FftKind::Fft | FftKind::Ifft => (whole.clone(), whole),
                    FftKind::Rfft => (real, (complex, bins)),
                    FftKind::Irfft => ((complex, bins), real),
                }
            }
            Self::Sort { element, length, .. } => {
                ((element, vec![length]), (element, vec![length]))
            }
            Self::Argsort { key, length, keep, .. } => ((key, vec![length]), (index, vec![keep])),
            Self::Nonce => return [vec![], vec![(ElementType::U64, vec![])]],
        };
        [vec![operand], vec![result]]
    }
}

impl MatrixOp {
    /// Whether the operation is defined on such a matrix.
    pub fn accepts(self, element: ElementType, rows: usize, columns: usize) -> bool {
        let fits = match self {
            Self::Lu | Self::Qr | Self::PivotedQr | Self::Svd { .. } => true,
            Self::TriangularSolve(_) | Self::TridiagonalSolve { .. } => true,
            Self::HouseholderProduct { reflectors } => reflectors <= columns && columns <= rows,
            Self::ApplyReflectors { reflectors, .. } => reflectors <= rows,
            Self::CholeskyUpdate => rows == columns && !element.is_complex(),
            _ => rows == columns,
        };
        fits && matches!(element.component(), ElementType::F32 | ElementType::F64)
    }

    fn ports(self, element: ElementType, rows: usize, columns: usize) -> Ports {
        let matrix = |rows, columns| (element, vec![rows, columns]);
        let vector = |length| (element, vec![length]);
        let reals = |length| (element.component(), vec![length]);
        let indices = |length| (ElementType::I32, vec![length]);
        let a = || matrix(rows, columns);
        let (least, off_diagonal) = (rows.min(columns), rows.saturating_sub(1));
        let operands = match self {
            Self::CholeskyUpdate => vec![a(), vector(rows)],
            Self::TriangularSolve(Triangle { left, .. }) => {
                let order = if left { rows } else { columns };
                vec![matrix(order, order), a()]
            }
            Self::TridiagonalSolve { .. } => vec![vector(rows), vector(rows), vector(rows), a()],
            Self::PivotedQr => vec![a(), indices(columns)],
            Self::HouseholderProduct { reflectors } => vec![a(), vector(reflectors)],
            Self::ApplyReflectors { reflectors, .. } => {
                vec![matrix(rows, reflectors), vector(reflectors), a()]
            }
            _ => vec![a()],
        };
        let results = match self {
            Self::Lu => vec![a(), indices(least), indices(rows)],
            Self::Qr => vec![a(), vector(least)],
            Self::PivotedQr => vec![a(), indices(columns), vector(least)],
            Self::Hessenberg => vec![a(), vector(off_diagonal)],
            Self::Tridiagonal => vec![a(), reals(rows), reals(off_diagonal), vector(off_diagonal)],
            Self::Eigh => vec![a(), reals(rows)],
            Self::Eig { left, right } => {
                let single = element.component() == ElementType::F32;
                let complex = if single { ElementType::C64 } else { ElementType::C128 };
                let vectors = [left, right].into_iter().filter(|&wanted| wanted);
                let vectors = vectors.map(|_| (complex, vec![rows, rows]));
                [(complex, vec![rows])].into_iter().chain(vectors).collect()
            }
            Self::Schur { vectors: true } => vec![a(), a()],
            Self::Svd { vectors: false, .. } => vec![reals(least)],
            Self::Svd { full: false, .. } => {
                vec![reals(least), matrix(rows, least), matrix(least, columns)]
            }
            Self::Svd { .. } => vec![reals(least), matrix(rows, rows), matrix(columns, columns)],
            _ => vec![a()],
        };
        [operands, results]
    }

    fn flops(self, rows: f64, columns: f64) -> f64 {
        let least = rows.min(columns);
        let per_element = match self {
            Self::Cholesky => least / 3.0,
            Self::CholeskyUpdate => 6.0,
            Self::Lu => least * 2.0 / 3.0,
            Self::TriangularSolve(Triangle { left: true, .. }) => rows,
            Self::TriangularSolve(_) => columns,
            Self::TridiagonalSolve { .. } => 8.0,
            Self::Qr | Self::PivotedQr | Self::Tridiagonal => least * 4.0 / 3.0,
            Self::HouseholderProduct { reflectors } => reflectors as f64 * 4.0 / 3.0,
            Self::ApplyReflectors { reflectors, .. } => reflectors as f64 * 4.0,
            Self::Hessenberg | Self::Svd { vectors: false, .. } => least * 3.0,
            Self::Eigh => least * 6.0,
            Self::Svd { .. } => least * 12.0,
            Self::Eig { .. } | Self::Schur { .. } => least * 25.0,
        };
        rows * columns * per_element
    }
}

fn n_log_n(n: usize) -> f64 {
    n as f64 * (n.max(2) as f64).log2()
}
