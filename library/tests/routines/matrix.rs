use std::ops::{Index, Mul};

use fastrand::Rng;
use ferrule_program::ElementType::{C64, C128, F32, F64};
use ferrule_program::{ElementType, MatrixOp, Routine, Triangle};

use crate::{Number, assert_close, random, run};

#[derive(Clone)]
struct Matrix {
    rows: usize,
    columns: usize,
    entries: Vec<Number>,
}

impl Matrix {
    fn new(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> Number) -> Self {
        let entries = (0..rows * columns).map(|i| entry(i / columns, i % columns)).collect();
        Self { rows, columns, entries }
    }

    fn of(rows: usize, columns: usize, entries: &[Number]) -> Self {
        Self { rows, columns, entries: entries.to_vec() }
    }

    fn diagonal(rows: usize, columns: usize, entries: &[Number]) -> Self {
        Self::new(rows, columns, |i, j| if i == j { entries[i] } else { Number::ZERO })
    }

    fn identity(order: usize) -> Self {
        Self::diagonal(order, order, &vec![Number::ONE; order])
    }

    fn map(&self, entry: impl Fn(usize, usize, Number) -> Number) -> Self {
        Self::new(self.rows, self.columns, |i, j| entry(i, j, self[(i, j)]))
    }

    fn only(&self, keep: impl Fn(usize, usize) -> bool) -> Self {
        self.map(|i, j, x| if keep(i, j) { x } else { Number::ZERO })
    }

    fn corner(&self, rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, |i, j| self[(i, j)])
    }

    fn adjoint(&self) -> Self {
        Self::new(self.columns, self.rows, |i, j| self[(j, i)].conj())
    }

    /// The Hermitian matrix that has this one's lower triangle.
    fn hermitian(&self) -> Self {
        self.map(|i, j, x| {
            if i == j {
                x.re.into()
            } else if i > j {
                x
            } else {
                self[(j, i)].conj()
            }
        })
    }

    /// The product of the reflectors in the columns, of which the first starts at row `top`.
    fn reflectors(&self, top: usize, scales: &[Number]) -> Self {
        scales.iter().enumerate().fold(Self::identity(self.rows), |q, (k, scale)| {
            let v = Self::new(self.rows, 1, |i, _| match i.checked_sub(top + k) {
                None => Number::ZERO,
                Some(0) => Number::ONE,
                Some(_) => self[(i, k)],
            });
            let image = &q * &v;
            q.map(|i, j, x| x - scale * image.entries[i] * v.entries[j].conj())
        })
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = Number;

    fn index(&self, (row, column): (usize, usize)) -> &Number {
        &self.entries[row * self.columns + column]
    }
}

impl Mul for &Matrix {
    type Output = Matrix;

    fn mul(self, rhs: Self) -> Matrix {
        let entry = |i, j| (0..self.columns).map(|k| self[(i, k)] * rhs[(k, j)]).sum();
        Matrix::new(self.rows, rhs.columns, entry)
    }
}

struct Case {
    element: ElementType,
    rows: usize,
    columns: usize,
    rng: Rng,
}

impl Case {
    fn random(&mut self, rows: usize, columns: usize) -> Matrix {
        Matrix { rows, columns, entries: random(&mut self.rng, self.element, rows * columns) }
    }

    fn matrix(&mut self) -> Matrix {
        self.random(self.rows, self.columns)
    }

    /// Random, then (while that is quick) of low rank, zero, cyclic, nilpotent, tiny and huge.
    fn matrices(&mut self) -> Vec<Matrix> {
        let a = self.matrix();
        if self.rows.max(self.columns) > 8 {
            return vec![a];
        }
        let one_where = |condition: bool| f64::from(u8::from(condition)).into();
        let exponent = if self.element.component() == F32 { 80 } else { 800 };
        vec![
            a.map(|i, j, _| a[(i % 2, j)]),
            a.only(|_, _| false),
            a.map(|i, j, _| one_where(i == (j + 1) % self.rows)),
            a.map(|i, j, _| one_where(j == i + 1)),
            a.map(|_, _, x| x * 2f64.powi(-exponent)),
            a.map(|_, _, x| x * 2f64.powi(exponent)),
            a,
        ]
    }

    fn routine(&self, op: MatrixOp) -> Routine {
        let Self { element, rows, columns, .. } = *self;
        Routine::Matrix { op, element, batch: 1, rows, columns }
    }

    fn run(&self, op: MatrixOp, operands: &[&[Number]]) -> Vec<Vec<Number>> {
        run(&self.routine(op), operands)
    }

    fn shaped(&self, entries: &[Number]) -> Matrix {
        Matrix::of(self.rows, self.columns, entries)
    }

    #[track_caller]
    fn check(&self, op: MatrixOp, actual: &Matrix, expected: &Matrix) {
        let ulps = 16.0 + 4.0 * self.rows.max(self.columns) as f64;
        assert_close(&self.routine(op), &actual.entries, &expected.entries, ulps);
    }

    #[track_caller]
    fn check_orthonormal(&self, op: MatrixOp, q: &Matrix) {
        self.check(op, &(&q.adjoint() * q), &Matrix::identity(q.columns));
    }
}

fn cases(shapes: &[(usize, usize)]) -> Vec<Case> {
    let case = |element, (rows, columns)| Case { element, rows, columns, rng: Rng::with_seed(7) };
    let shapes = |element| shapes.iter().map(move |&shape| case(element, shape));
    [F32, F64, C64, C128].into_iter().flat_map(shapes).collect()
}

fn squares() -> Vec<Case> {
    cases(&[0, 1, 2, 3, 4, 7, 8, 17, 37].map(|order| (order, order)))
}

fn rectangles() -> Vec<Case> {
    let others = cases(&[(0, 2), (2, 0), (1, 5), (5, 1), (6, 3), (3, 6), (20, 41), (53, 35)]);
    squares().into_iter().chain(others).collect()
}

/// Large enough to be shared among the workers.
fn large(rows: usize, columns: usize) -> Case {
    Case { element: F32, rows, columns, rng: Rng::with_seed(8) }
}

#[test]
fn cholesky_reads_only_the_lower_triangle() {
    for mut case in squares().into_iter().chain([large(170, 170)]) {
        let order = case.rows as f64;
        let a = case.matrix().map(|i, j, x| if i == j { x + 2.0 * order } else { x });
        let l = case.shaped(&case.run(MatrixOp::Cholesky, &[&a.entries])[0]);
        assert_eq!(l.only(|i, j| i < j).entries, a.only(|i, j| i < j).entries);
        let l = l.only(|i, j| i >= j);
        case.check(MatrixOp::Cholesky, &(&l * &l.adjoint()), &a.hermitian());

        let indefinite = a.map(|i, j, x| if i == j && i == case.rows / 2 { -x } else { x });
        assert!(case.run(MatrixOp::Cholesky, &[&indefinite.entries])[0].iter().all(|x| x.is_nan()));
    }
}

#[test]
fn cholesky_update_adds_an_outer_product() {
    for mut case in squares().into_iter().filter(|case| !case.element.is_complex()) {
        let (r, w) = (case.matrix().only(|i, j| i <= j), case.random(case.rows, 1));
        let op = MatrixOp::CholeskyUpdate;
        let updated = case.shaped(&case.run(op, &[&r.entries, &w.entries])[0]).only(|i, j| i <= j);
        let expected = (&r.adjoint() * &r).map(|i, j, x| x + w.entries[i] * w.entries[j]);
        case.check(op, &(&updated.adjoint() * &updated), &expected);
    }
}

#[test]
fn lu_factors_the_permuted_matrix() {
    for mut case in rectangles().into_iter().chain([large(200, 130)]) {
        let (rows, columns, least) = (case.rows, case.columns, case.rows.min(case.columns));
        for a in case.matrices() {
            let results = case.run(MatrixOp::Lu, &[&a.entries]);
            let lu = case.shaped(&results[0]);
            let l = lu.corner(rows, least).map(|i, j, x| if i == j { Number::ONE } else { x });
            let (l, u) = (l.only(|i, j| i >= j), lu.corner(least, columns).only(|i, j| i <= j));
            let permuted = a.map(|i, j, _| a[(results[2][i].re as usize, j)]);
            case.check(MatrixOp::Lu, &(&l * &u), &permuted);
            assert!(l.entries.iter().all(|x| x.norm() < 1.42));
            let permutation = Routine::Permutation { batch: 1, pivots: least, rows };
            assert_eq!(run(&permutation, &[&results[1]])[0], results[2]);
        }
    }
}

#[test]
fn triangular_solve_handles_every_arrangement() {
    let shapes = [(0, 3), (1, 1), (4, 9), (37, 1), (18, 38)];
    for mut case in cases(&shapes).into_iter().chain([large(70, 70)]) {
        for flags in 0..32 {
            let [left, lower, unit_diagonal, transpose, conjugate] =
                [1, 2, 4, 8, 16].map(|bit| flags & bit != 0);
            if conjugate && !case.element.is_complex() {
                continue;
            }
            let order = if left { case.rows } else { case.columns };
            let a =
                case.random(order, order).map(|i, j, x| if i == j { x + 2.0 } else { x / 16.0 });
            let b = case.matrix();
            let triangle = Triangle { left, lower, unit_diagonal, transpose, conjugate };
            let op = MatrixOp::TriangularSolve(triangle);
            let x = case.shaped(&case.run(op, &[&a.entries, &b.entries])[0]);
            let t = a.map(|i, j, x| if i == j && unit_diagonal { Number::ONE } else { x });
            let t = t.only(|i, j| if lower { i >= j } else { i <= j });
            let t = t.map(|i, j, x| if transpose { t[(j, i)] } else { x });
            let t = t.map(|_, _, x| if conjugate { x.conj() } else { x });
            case.check(op, &if left { &t * &x } else { &x * &t }, &b);
        }
    }
}

#[test]
fn tridiagonal_solve_pivots() {
    for mut case in cases(&[(2, 1), (4, 3), (30, 2)]) {
        let (order, b) = (case.rows, case.matrix());
        // Elimination without pivoting would divide by zero at once.
        let diagonals = case.random(3, order).map(|i, j, x| match (i, j % 2) {
            (1, _) if j == 0 => Number::ZERO,
            (0, 1) | (2, 0) => x + 4.0,
            _ => x,
        });
        let mut operands: Vec<_> = diagonals.entries.chunks(order).collect();
        operands.push(&b.entries);
        let op = MatrixOp::TridiagonalSolve { perturb: false };
        let band = |i: usize, j: usize| {
            if i.abs_diff(j) <= 1 { diagonals[(1 + j - i, i)] } else { Number::ZERO }
        };
        let x = case.shaped(&case.run(op, &operands)[0]);
        case.check(op, &(&Matrix::new(order, order, band) * &x), &b);

        let singular = diagonals.map(|i, j, x| if (i, j) == (0, 1) { Number::ZERO } else { x });
        operands[0] = &singular.entries[..order];
        assert!(case.run(op, &operands)[0].iter().all(|x| x.is_nan()));
        let perturbed = case.run(MatrixOp::TridiagonalSolve { perturb: true }, &operands);
        assert!(perturbed[0].iter().all(|x| x.is_finite()));
    }
}

#[test]
fn qr_and_its_reflectors_agree() {
    for mut case in rectangles().into_iter().chain([large(70, 140)]) {
        let (rows, least) = (case.rows, case.rows.min(case.columns));
        for a in case.matrices() {
            let results = case.run(MatrixOp::Qr, &[&a.entries]);
            let (packed, scales) = (case.shaped(&results[0]), &results[1]);
            let (q, r) = (packed.reflectors(0, scales), packed.only(|i, j| i <= j));
            case.check(MatrixOp::Qr, &(&q * &r), &a);
            case.check_orthonormal(MatrixOp::Qr, &q);

            let vectors = packed.corner(rows, least).entries;
            for (adjoint, from, to) in [(false, &r, &a), (true, &a, &r)] {
                let op = MatrixOp::ApplyReflectors { reflectors: least, adjoint };
                let applied = case.run(op, &[&vectors, scales, &from.entries]);
                case.check(op, &case.shaped(&applied[0]), to);
            }
            if least == case.columns {
                let op = MatrixOp::HouseholderProduct { reflectors: least };
                let product = case.shaped(&case.run(op, &[&vectors, scales])[0]);
                case.check(op, &product, &q.corner(rows, least));
            }
        }
    }
}

#[test]
fn pivoted_qr_puts_marked_then_long_columns_first() {
    for mut case in rectangles().into_iter().filter(|case| case.rows * case.columns > 0) {
        let (a, mut marks) = (case.matrix(), vec![Number::ZERO; case.columns]);
        marks[case.columns - 1] = Number::ONE;
        let results = case.run(MatrixOp::PivotedQr, &[&a.entries, &marks]);
        let packed = case.shaped(&results[0]);
        let (q, r) = (packed.reflectors(0, &results[2]), packed.only(|i, j| i <= j));
        let permuted = a.map(|i, j, _| a[(i, results[1][j].re as usize - 1)]);
        case.check(MatrixOp::PivotedQr, &(&q * &r), &permuted);
        assert_eq!(results[1][0].re, case.columns as f64);
        assert!((1..results[2].len()).map(|i| -r[(i, i)].norm()).is_sorted());
    }
}

#[test]
fn reductions_are_unitary_similarities() {
    for mut case in squares() {
        for a in case.matrices() {
            let results = case.run(MatrixOp::Hessenberg, &[&a.entries]);
            let packed = case.shaped(&results[0]);
            let (q, h) = (packed.reflectors(1, &results[1]), packed.only(|i, j| i <= j + 1));
            case.check(MatrixOp::Hessenberg, &(&(&q * &h) * &q.adjoint()), &a);

            let results = case.run(MatrixOp::Tridiagonal, &[&a.entries]);
            let q = case.shaped(&results[0]).reflectors(1, &results[3]);
            let t = a.map(|i, j, _| match i.abs_diff(j) {
                distance @ 0..=1 => results[1 + distance][i.min(j)],
                _ => Number::ZERO,
            });
            case.check(MatrixOp::Tridiagonal, &(&(&q * &t) * &q.adjoint()), &a.hermitian());
        }
    }
}

#[test]
fn schur_form_is_standard() {
    for mut case in squares() {
        for a in case.matrices() {
            let op = MatrixOp::Schur { vectors: true };
            let results = case.run(op, &[&a.entries]);
            let (t, z) = (case.shaped(&results[0]), case.shaped(&results[1]));
            case.check(op, &(&(&z * &t) * &z.adjoint()), &a);
            case.check_orthonormal(op, &z);
            let conjugate_pair = |i: usize, j: usize| {
                let opposite = t[(i, j)].re.signum() != t[(j, i)].re.signum();
                !case.element.is_complex() && i == j + 1 && t[(i, i)] == t[(j, j)] && opposite
            };
            assert_eq!(t.entries, t.only(|i, j| i <= j || conjugate_pair(i, j)).entries);
        }
    }
}

#[test]
fn eigh_diagonalises() {
    for mut case in squares().into_iter().chain([large(130, 130)]) {
        for a in case.matrices() {
            let results = case.run(MatrixOp::Eigh, &[&a.entries]);
            let v = case.shaped(&results[0]);
            let scaled = v.map(|_, j, x| x * results[1][j]);
            case.check(MatrixOp::Eigh, &(&scaled * &v.adjoint()), &a.hermitian());
            case.check_orthonormal(MatrixOp::Eigh, &v);
            assert!(results[1].iter().map(|x| x.re).is_sorted());
        }
    }
}

#[test]
fn eig_gives_unit_vectors_on_both_sides() {
    for mut case in squares().into_iter().chain(cases(&[(64, 64)]).into_iter().skip(1).step_by(2)) {
        let defective = case.matrix().only(|i, j| j == i + 1);
        for a in case.matrices().into_iter().chain([defective]) {
            let op = MatrixOp::Eig { left: true, right: true };
            let results = case.run(op, &[&a.entries]);
            let (values, left, right) =
                (&results[0], case.shaped(&results[1]), case.shaped(&results[2]));
            // Residuals are measured against the matrix, as eigenvalues may all be zero.
            let image = &a * &right;
            case.check(op, &a.map(|i, j, x| x + image[(i, j)] - right[(i, j)] * values[j]), &a);
            let image = &left.adjoint() * &a;
            case.check(
                op,
                &a.map(|i, j, x| x + image[(i, j)] - left[(j, i)].conj() * values[i]),
                &a,
            );
            for vectors in [left, right] {
                let lengths = (&vectors.adjoint() * &vectors).only(|i, j| i == j);
                case.check(op, &lengths, &Matrix::identity(case.rows));
            }
        }
    }
}

#[test]
fn svd_reconstructs() {
    for mut case in rectangles() {
        let (rows, columns, least) = (case.rows, case.columns, case.rows.min(case.columns));
        for a in case.matrices() {
            let values = case.run(MatrixOp::Svd { vectors: false, full: false }, &[&a.entries]);
            assert!(values[0].iter().map(|x| -x.re).chain([0.0]).is_sorted());
            for (full, m, n) in [(false, least, least), (true, rows, columns)] {
                let op = MatrixOp::Svd { vectors: true, full };
                let results = case.run(op, &[&a.entries]);
                let (u, vh) =
                    (Matrix::of(rows, m, &results[1]), Matrix::of(n, columns, &results[2]));
                for values in [&values[0], &results[0]] {
                    case.check(op, &(&(&u * &Matrix::diagonal(m, n, values)) * &vh), &a);
                }
                case.check_orthonormal(op, &u);
                case.check_orthonormal(op, &vh.adjoint());
            }
        }
    }
}

#[test]
fn svd_finds_many_equal_values() {
    let mut case = Case { element: F64, ..large(145, 145) };
    let a = case.matrix();
    let results = case.run(MatrixOp::Qr, &[&a.entries]);
    let basis = case.shaped(&results[0]).reflectors(0, &results[1][..72]).corner(145, 72);
    let expected: Vec<Number> = (0..145).map(|i| f64::from(u8::from(i < 72)).into()).collect();
    let projection = &basis * &basis.adjoint();
    for vectors in [false, true] {
        let op = MatrixOp::Svd { vectors, full: false };
        assert_close(&case.routine(op), &case.run(op, &[&projection.entries])[0], &expected, 500.0);
    }
}

#[test]
fn a_nan_spoils_only_its_own_matrix() {
    use MatrixOp::*;
    let (vectors, left, right, full) = (true, true, true, true);
    let iterative = [Eigh, Eig { left, right }, Schur { vectors }, Svd { vectors, full }];
    for op in iterative.into_iter().chain([Cholesky, Lu, Qr, Hessenberg, Tridiagonal]) {
        for mut case in cases(&[(3, 3), (18, 18)]) {
            let Case { element, rows, columns, .. } = case;
            let good = case.matrix().map(|i, j, x| if i == j { x + 40.0 } else { x });
            let bad = good.map(|i, j, x| if (i, j) == (1, 1) { f64::NAN.into() } else { x });
            let batch = [&good.entries[..], &bad.entries, &good.entries].concat();
            let results = run(&Routine::Matrix { op, element, batch: 3, rows, columns }, &[&batch]);
            let alone = &case.run(op, &[&good.entries])[0];
            let items: Vec<_> = results[0].chunks(alone.len()).collect();
            assert!(items[0] == alone && items[2] == alone, "{op:?}");
            assert!(items[1].iter().any(|x| x.is_nan()), "{op:?}");
        }
    }
}
