//! Copies a tensor between two layouts in host memory.

use std::cmp::Reverse;
use std::ptr;

use ferrule_hal::{Error, Result, Workers};
use ferrule_program::{ElementType, TensorType};
use smallvec::SmallVec;
use wide::f32x4;

/// The side of a tile of a transposition, in elements. Both layouts of one fit the nearest cache.
const TILE: usize = 32;

/// About how much one task copies.
const TASK_BYTES: usize = 128 << 10;

/// An extent, and its strides in bytes.
#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    from: isize,
    to: isize,
}

const UNIT: Axis = Axis { extent: 1, from: 0, to: 0 };

/// A copy as a nest of loops: the outer axes, around a plane that is copied in tiles.
pub(crate) struct Relayout {
    outer: SmallVec<[Axis; 4]>,
    /// The axis along which the source is densest, if that is not `columns`.
    rows: Axis,
    /// The axis along which the destination is densest.
    columns: Axis,
    element_bytes: usize,
}

impl Relayout {
    /// A side without strides is dense and row-major. The type's size must not overflow.
    pub fn new(ty: &TensorType, from: Option<&[i64]>, to: Option<&[i64]>) -> Result<Self> {
        if let Some(strides) = from.into_iter().chain(to).find(|s| s.len() != ty.rank()) {
            return Err(Error::invalid(format!("{} strides for {ty}", strides.len())));
        }
        let element_bytes = ty.element.bytes();
        if ty.checked_bytes() == Some(0) {
            let columns = Axis { extent: 0, ..UNIT };
            return Ok(Self { outer: SmallVec::new(), rows: UNIT, columns, element_bytes });
        }
        let mut axes = SmallVec::<[Axis; 4]>::new();
        let mut dense = element_bytes as isize;
        for (index, &extent) in ty.shape.iter().enumerate().rev().filter(|(_, e)| **e > 1) {
            let stride = |given: Option<&[i64]>| given.map_or(dense, |all| all[index] as isize);
            axes.push(Axis { extent, from: stride(from), to: stride(to) });
            dense *= extent as isize;
        }
        axes.sort_by_key(|axis| Reverse(axis.to.unsigned_abs()));
        axes.dedup_by(|inner, outer| {
            let spans = |stride: isize| stride.checked_mul(inner.extent as isize);
            let merges = spans(inner.from) == Some(outer.from) && spans(inner.to) == Some(outer.to);
            if merges {
                *outer = Axis { extent: outer.extent * inner.extent, ..*inner };
            }
            merges
        });

        let width = element_bytes as isize;
        let columns = axes.pop().unwrap_or(Axis { extent: 1, from: width, to: width });
        let density = |index: &usize| axes[*index].from.unsigned_abs();
        let denser =
            (0..axes.len()).filter(|i| (1..columns.from.unsigned_abs()).contains(&density(i)));
        let rows = denser.min_by_key(density).or(axes.len().checked_sub(1));
        let rows = rows.map_or(UNIT, |index| axes.remove(index));
        Ok(Self { outer: axes, rows, columns, element_bytes })
    }

    /// Whether both sides are the same run of bytes.
    pub fn is_identity(&self) -> bool {
        self.outer.is_empty() && self.rows.extent == 1 && self.has_dense_columns()
    }

    fn has_dense_columns(&self) -> bool {
        [self.columns.from, self.columns.to] == [self.element_bytes as isize; 2]
    }

    /// # Safety
    /// Both pointers are valid for their layouts, and no two destination elements overlap each
    /// other or the source.
    pub unsafe fn copy(&self, from: *const u8, to: *mut u8, workers: &dyn Workers) {
        let Self { rows, columns, element_bytes, .. } = *self;
        if columns.extent == 0 {
            return;
        }
        let transposes = (1..columns.from.unsigned_abs()).contains(&rows.from.unsigned_abs());
        let width = columns.extent.min(if transposes { TILE } else { TASK_BYTES / element_bytes });
        let height = rows.extent.min((TILE * TILE).div_ceil(width));
        let (across, down) = (columns.extent.div_ceil(width), rows.extent.div_ceil(height));
        let tiles = across * down * self.outer.iter().map(|axis| axis.extent).product::<usize>();
        let tiles_per_task = TASK_BYTES.div_ceil(width * height * element_bytes);

        let (from, to) = (from.expose_provenance(), to.expose_provenance());
        let copy_tile = |tile: usize| {
            let (mut from, mut to) = (from, to);
            let mut advance = |axis: Axis, steps: usize| {
                from = from.wrapping_add_signed(axis.from.wrapping_mul(steps as isize));
                to = to.wrapping_add_signed(axis.to.wrapping_mul(steps as isize));
            };
            let (column, row) = (tile % across * width, tile / across % down * height);
            advance(columns, column);
            advance(rows, row);
            let mut rest = tile / across / down;
            for &axis in self.outer.iter().rev() {
                advance(axis, rest % axis.extent);
                rest /= axis.extent;
            }
            let rows = Axis { extent: height.min(rows.extent - row), ..rows };
            let columns = Axis { extent: width.min(columns.extent - column), ..columns };
            let copy = match element_bytes {
                1 => copy_plane::<u8>,
                2 => copy_plane::<u16>,
                4 => copy_plane::<u32>,
                8 => copy_plane::<u64>,
                _ => copy_plane::<u128>,
            };
            let from = ptr::with_exposed_provenance(from);
            // SAFETY: the tile lies within both layouts, and only this task writes it.
            unsafe { copy(from, ptr::with_exposed_provenance_mut(to), rows, columns) };
        };
        workers.for_each(tiles.div_ceil(tiles_per_task), &|task| {
            (task * tiles_per_task..tiles.min((task + 1) * tiles_per_task)).for_each(copy_tile);
        });
    }
}

/// # Safety
/// As for [`Relayout::copy`].
unsafe fn copy_plane<T: Copy>(from: *const u8, to: *mut u8, rows: Axis, columns: Axis) {
    /// The side of a square of 32-bit elements that is transposed in registers.
    const SIDE: isize = 4;
    let (width, height, length) =
        (size_of::<T>() as isize, rows.extent as isize, columns.extent as isize);
    let source = |row, column| from.wrapping_offset(row * rows.from + column * columns.from);
    let target = |row, column| to.wrapping_offset(row * rows.to + column * columns.to);
    let has_squares = width == 4 && [rows.from, columns.to] == [width; 2] && columns.from != width;
    let [squares_down, squares_across] =
        [height, length].map(|n| if has_squares { n / SIDE * SIDE } else { 0 });
    // SAFETY: every address is that of an element, as are those of its neighbours in a square.
    unsafe {
        for row in (0..squares_down).step_by(SIDE as usize) {
            for column in (0..squares_across).step_by(SIDE as usize) {
                let lines =
                    [0, 1, 2, 3].map(|k| source(row, column + k).cast::<f32x4>().read_unaligned());
                for (k, line) in (0..).zip(f32x4::transpose(lines)) {
                    target(row + k, column).cast::<f32x4>().write_unaligned(line);
                }
            }
        }
        for row in 0..height {
            if [columns.from, columns.to] == [width; 2] {
                target(row, 0).copy_from_nonoverlapping(source(row, 0), (length * width) as usize);
                continue;
            }
            for column in if row < squares_down { squares_across } else { 0 }..length {
                target(row, column)
                    .cast::<T>()
                    .write_unaligned(source(row, column).cast::<T>().read_unaligned());
            }
        }
    }
}

/// Whether some bits of an element's byte carry no value.
pub(crate) fn is_narrow(element: ElementType) -> bool {
    (1..8).contains(&element.bits())
}

/// Brings the client's narrow elements to the form that [`ElementType`] describes.
pub(crate) fn normalise(element: ElementType, data: &mut [u8]) {
    if element == ElementType::Bool {
        data.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    } else if is_narrow(element) {
        let mask = (1 << element.bits()) - 1;
        data.iter_mut().for_each(|byte| *byte &= mask);
    }
}
