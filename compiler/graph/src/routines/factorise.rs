//! Small factorisations and solves, as loops whose every trip updates a whole batch of matrices.
//!
//! Every tensor has three axes: the batch, the rows and the columns.

use ferrule_program::{MatrixOp, Triangle};

use crate::expand::formula::Expr;
use crate::{Comparison, Elementwise};

/// A loop of more trips takes longer than a journey to the host's blocked routines.
const MOST_TRIPS: usize = 64;
const ROWS: usize = 1;
const COLUMNS: usize = 2;

pub(super) fn apply<'a>(op: MatrixOp, x: &[Expr<'a>]) -> Option<Vec<Expr<'a>>> {
    let is_small = || x[0].extent(ROWS).min(x[0].extent(COLUMNS)) <= MOST_TRIPS;
    Some(match op {
        MatrixOp::Cholesky if is_small() => vec![cholesky(x[0])],
        MatrixOp::Lu if is_small() => lu(x[0]).into(),
        MatrixOp::TriangularSolve(triangle) if is_small() => vec![solve(triangle, x[0], x[1])],
        MatrixOp::Qr if is_small() => qr(x[0]).into(),
        MatrixOp::HouseholderProduct { .. } if is_small() => {
            let identity = x[0].like(0.0).unless(x[0].index(ROWS).equals(x[0].index(COLUMNS)), 1.0);
            vec![apply_reflectors(x[0], as_column(x[1]), identity, false)]
        }
        MatrixOp::ApplyReflectors { adjoint, .. } if is_small() => {
            vec![apply_reflectors(x[0], as_column(x[1]), x[2], adjoint)]
        }
        _ => return None,
    })
}

fn as_column(vectors: Expr) -> Expr {
    vectors.reshape(&[vectors.extent(0), vectors.extent(1), 1])
}

fn transpose(x: Expr) -> Expr {
    x.build(|b| b.transpose(x.value, &[0, COLUMNS, ROWS]))
}

/// The cheap measure by which LAPACK chooses pivots.
fn size(x: Expr) -> Expr {
    x.real().abs() + x.imaginary().abs()
}

impl<'a> Expr<'a> {
    fn is_at(self, axis: usize, index: Self) -> Self {
        self.index(axis).equals(index.over(self))
    }

    fn is_past(self, axis: usize, index: Self) -> Self {
        self.index(axis).above(index.over(self))
    }

    /// With one row or column replaced.
    fn put(self, axis: usize, index: Self, line: Self) -> Self {
        self.unless(self.is_at(axis, index), line.over(self))
    }

    fn over_real(self, divisor: Self) -> Self {
        self.with_parts(self.real() / divisor, self.imaginary() / divisor)
    }
}

/// The row that each row of `column` comes from when two are swapped.
fn swap<'a>(column: Expr<'a>, first: Expr<'a>, second: Expr<'a>) -> Expr<'a> {
    column.index(ROWS).put(ROWS, first, second).put(ROWS, second, first)
}

pub(super) fn permutation(pivots: Expr, rows: usize) -> Expr {
    let (pivots, trips) = (as_column(pivots), pivots.extent(1).min(rows));
    let start = pivots.slice(ROWS, 0, 1).stretch(&[pivots.extent(0), rows, 1]).index(ROWS);
    let [order] = Expr::repeat(trips, [start], [pivots], |k, [order], [pivots]| {
        let pivot = pivots.take(ROWS, k);
        let pivot = pivot.unless(!pivot.bits().below(rows as i64), k.over(pivot));
        [order.take(ROWS, swap(order, k, pivot))]
    });
    order
}

fn cholesky(matrix: Expr) -> Expr {
    let order = matrix.extent(ROWS);
    let [factor] = Expr::repeat(order, [matrix], [], |k, [a], []| {
        let column = a.take(COLUMNS, k);
        let square = column.take(ROWS, k).real();
        let root = square.like(f64::NAN).unless(square.above(0.0), square.unary(Elementwise::Sqrt));
        let column = column.over_real(root.over(column)).put(ROWS, k, root.to(a.element()));
        let reduced = a - column.over(a) * transpose(column).conjugate().over(a);
        let is_lower = a.index(ROWS).compare(Comparison::Ge, a.index(COLUMNS));
        [a.unless(is_lower, a.unless(a.is_past(COLUMNS, k), reduced).put(COLUMNS, k, column))]
    });
    // A failure at any step has reached the last element.
    let failed = factor.slice(ROWS, order - 1, 1).slice(COLUMNS, order - 1, 1).real().is_nan();
    let nan = factor.real().like(f64::NAN);
    factor.unless(failed.over(factor), factor.with_parts(nan, nan))
}

fn lu(matrix: Expr) -> [Expr; 3] {
    let trips = matrix.extent(ROWS).min(matrix.extent(COLUMNS));
    let rows = matrix.slice(COLUMNS, 0, 1).index(ROWS);
    Expr::repeat(
        trips,
        [matrix, rows.slice(ROWS, 0, trips), rows],
        [],
        |k, [a, pivots, order], []| {
            let sizes = size(a.take(COLUMNS, k));
            let sizes = sizes
                .unless(sizes.is_nan(), 0.0)
                .unless(sizes.index(ROWS).below(k.over(sizes)), -1.0);
            let is_less = sizes.below(sizes.fold(Elementwise::Max, ROWS).over(sizes));
            let pivot =
                sizes.index(ROWS).unless(is_less, i64::from(i32::MAX)).fold(Elementwise::Min, ROWS);
            let (top, sources) = (a.take(ROWS, pivot), swap(order, k, pivot));
            let divisor = top.take(COLUMNS, k);
            let column = a.take(COLUMNS, k).take(ROWS, sources);
            let multipliers = column / divisor.unless(divisor.equals(0.0), 1.0).over(column);
            let a = a.take(ROWS, sources);
            let reduced = a.unless(a.is_past(COLUMNS, k), a - multipliers.over(a) * top.over(a));
            let a = a.unless(a.is_past(ROWS, k), reduced.put(COLUMNS, k, multipliers));
            [a, pivots.put(ROWS, k, pivot), order.take(ROWS, sources)]
        },
    )
}

/// Turns every kind of system into a lower triangle on the left.
fn solve<'a>(triangle: Triangle, a: Expr<'a>, sides: Expr<'a>) -> Expr<'a> {
    let flips = triangle.transpose == triangle.left;
    let is_lower = triangle.lower != flips;
    let a = if flips { transpose(a) } else { a };
    let a = if triangle.conjugate { a.conjugate() } else { a };
    let a = if is_lower { a } else { a.reverse(&[ROWS, COLUMNS]) };
    let turn = |x| if triangle.left { x } else { transpose(x) };
    let mirror = |x: Expr<'a>| if is_lower { x } else { x.reverse(&[ROWS]) };
    let [x] = Expr::repeat(a.extent(ROWS), [mirror(turn(sides))], [a], |k, [x], [a]| {
        let (column, row) = (a.take(COLUMNS, k), x.take(ROWS, k));
        let row = if triangle.unit_diagonal { row } else { row / column.take(ROWS, k).over(row) };
        [x.unless(x.is_past(ROWS, k), x - column.over(x) * row.over(x)).put(ROWS, k, row)]
    });
    turn(mirror(x))
}

/// `(I - scale × vvᴴ) x`, where `v` is zero above row `k`, one in it, and `tail` below.
fn reflect<'a>(x: Expr<'a>, k: Expr<'a>, tail: Expr<'a>, scale: Expr<'a>) -> Expr<'a> {
    let v = tail.unless(tail.is_at(ROWS, k), 1.0).over(x);
    let is_above = x.index(ROWS).below(k.over(x));
    let projection = (v.conjugate() * x).unless(is_above, 0.0).fold(Elementwise::Add, ROWS);
    let reflected = x - v * (projection * scale.over(projection)).over(x);
    reflected.unless(is_above | scale.equals(0.0).over(x), x)
}

fn qr(matrix: Expr) -> [Expr; 2] {
    let trips = matrix.extent(ROWS).min(matrix.extent(COLUMNS));
    let scales = matrix.slice(COLUMNS, 0, 1).slice(ROWS, 0, trips).like(0.0);
    Expr::repeat(trips, [matrix, scales], [], |k, [a, scales], []| {
        let column = a.take(COLUMNS, k);
        let (head, is_tail) = (column.take(ROWS, k), column.is_past(ROWS, k));
        let tail = column.like(0.0).unless(is_tail, column);
        let largest = size(tail).fold(Elementwise::Max, ROWS);
        let is_done = largest.equals(0.0) & head.imaginary().equals(0.0);
        // Dividing by the largest entry keeps the squares in range.
        let unit = largest.max(size(head));
        let scaled = tail.put(ROWS, k, head).over_real(unit.over(tail));
        let squares = scaled.real() * scaled.real() + scaled.imaginary() * scaled.imaginary();
        let length = squares.fold(Elementwise::Add, ROWS).unary(Elementwise::Sqrt) * unit;
        let image = -length.times_sign_of(head.real());
        let gap = head - image.to(a.element());
        let scale = (-gap).over_real(image).unless(is_done, 0.0);
        let tail = tail / gap.unless(is_done, 1.0).over(tail);
        let column =
            column.unless(is_tail, tail).put(ROWS, k, image.to(a.element()).unless(is_done, head));
        let a = a.unless(a.is_past(COLUMNS, k), reflect(a, k, tail, scale.conjugate()));
        [a.put(COLUMNS, k, column), scales.put(ROWS, k, scale)]
    })
}

fn apply_reflectors<'a>(tails: Expr<'a>, scales: Expr<'a>, x: Expr<'a>, adjoint: bool) -> Expr<'a> {
    let count = scales.extent(ROWS);
    let [product] = Expr::repeat(count, [x], [tails, scales], |trip, [x], [tails, scales]| {
        let k = if adjoint { trip } else { trip.like(count as i64 - 1) - trip };
        let scale = scales.take(ROWS, k);
        [reflect(x, k, tails.take(COLUMNS, k), if adjoint { scale.conjugate() } else { scale })]
    });
    product
}
