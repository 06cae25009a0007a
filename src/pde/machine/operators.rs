//! The instructions for a graph's linear operators, and their tables.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::{Itertools, iproduct};
use rustfft::num_complex::Complex64;
use serde_json::json;

use super::code::Operand::{self, Data, Number, Slot};
use super::code::{Code, Form, NOTHING, Term, UNIT_WORK, Value};
use crate::ops::butterfly;
use crate::pde::space::{Correction, Id, Linear, Rows, Symbol, Transform};

/// The rows of a dense matrix that are summed together, and the most entries that one instruction
/// takes of each of those.
const BLOCK: usize = 8;
const MOST_ENTRIES: usize = 1 << 11;

/// What has its tables already.
#[derive(Default)]
pub(super) struct Encoded {
    pub constants: HashMap<Id, usize>,
    corrections: HashMap<Correction, (Vec<Operand>, [usize; 2])>,
    matrices: HashMap<(usize, bool), usize>,
    /// By pass, and for the last by symbol.
    factors: HashMap<(usize, Option<Symbol>), usize>,
    /// Each complex pass that is used, whether inverse, and whether with a table.
    butterflies: IndexSet<(usize, bool, bool)>,
}

fn transposed(rows: Rows) -> Rows {
    let mut columns = Rows::new();
    for (row, entries) in rows {
        for (column, weight) in entries {
            columns.entry(column).or_default().insert(row, weight);
        }
    }
    columns
}

impl<'a> Code<'a> {
    /// The operands of `correct_rows` after its slots, and its items and their work.
    fn encode_rows(&mut self, correction: &Correction) -> (Vec<Operand>, [usize; 2]) {
        let (mesh, axis) = (&self.machine.system.mesh, correction.difference.axis);
        let rows = correction.difference.corrections(mesh, correction.side);
        let rows = if correction.is_transposed { transposed(rows) } else { rows };
        let others = rows
            .iter()
            .map(|(row, all)| all.iter().filter(|own| own.0 != row).collect_vec())
            .collect_vec();
        let width = others.iter().map(Vec::len).max().unwrap_or(0);
        let entries = iproduct!(0..width, rows.keys().zip(&others))
            .map(|(entry, (row, own))| own.get(entry).map_or((*row, 0.0), |own| (*own.0, *own.1)));
        let (columns, weights): (Vec<usize>, Vec<f64>) = entries.unzip();
        let places = self.data.len();
        self.data.extend(rows.keys().chain(&columns).map(|&own| own as u32));
        let weights =
            self.table(weights.into_iter().chain(rows.values().map(|own| own.values().sum())));
        let [lines, inner] = if mesh.masked.is_empty() {
            [mesh.cells() / mesh.axes[axis].size, mesh.stride(axis)]
        } else {
            [1, 1]
        };
        let operands = [rows.len(), width, lines, inner]
            .map(Number)
            .into_iter()
            .chain([Data(places), Number(weights)]);
        (operands.collect(), [rows.len() * lines, UNIT_WORK * (width + 1)])
    }

    pub fn correct(&mut self, correction: &Correction, base: Value, x: Value) -> Value {
        let known = self.encoded.corrections.get(correction).cloned();
        let (operands, size) = known.unwrap_or_else(|| self.encode_rows(correction));
        self.encoded.corrections.insert(correction.clone(), (operands.clone(), size));
        let out = self.combine(&[Term::whole(base)]);
        self.sweep("correct_rows", [vec![Slot(out), Slot(x)], operands].concat(), size);
        out
    }

    fn multiply_lines(&mut self, axis: usize, key: (usize, bool), x: Value) -> Value {
        let (mesh, out) = (&self.machine.system.mesh, self.value());
        let (length, (matrix, is_transposed)) = (mesh.axes[axis].size, key);
        let (blocks, entries) =
            (length.div_ceil(BLOCK), &self.machine.system.graph.matrices[matrix]);
        let entry = |(block, column, row): (usize, usize, usize)| match block * BLOCK + row {
            row if row >= length => 0.0,
            row if is_transposed => entries[column * length + row],
            row => entries[row * length + column],
        };
        let known = self.encoded.matrices.get(&key).copied();
        let table = known
            .unwrap_or_else(|| self.table(iproduct!(0..blocks, 0..length, 0..BLOCK).map(entry)));
        self.encoded.matrices.insert(key, table);
        let at_once = (MOST_ENTRIES / length).max(1);
        for first in (0..blocks).step_by(at_once) {
            let end = blocks.min(first + at_once);
            let numbers = [length, mesh.stride(axis), table, first, end].map(Number);
            let size = [mesh.cells() / length, UNIT_WORK * (length + 1) * (end - first)];
            self.sweep("multiply_lines", [&[Slot(out), Slot(x)], &numbers[..]].concat(), size);
        }
        out
    }

    pub fn complex_table(&mut self, values: &[Complex64]) -> usize {
        self.table(values.iter().flat_map(|own| [own.re, own.im]))
    }

    fn transform(&self) -> &'a Transform {
        self.machine.system.transform.as_ref().expect("the state is spectra")
    }

    /// What a pass multiplies by. An inverse pass conjugates its data, and so needs the table of the
    /// forward pass whose transpose it is.
    pub fn factors(&mut self, pass: usize, symbol: Symbol) -> usize {
        let transform = self.transform();
        let symbol = (pass + 1 == transform.passes.len()).then_some(symbol);
        if pass > 0
            && transform.passes[pass].rest == 1
            && symbol.is_none_or(|own| own == Symbol::default())
        {
            return NOTHING;
        }
        let known = self.encoded.factors.get(&(pass, symbol)).copied();
        let table = known.unwrap_or_else(|| match symbol.map(|own| transform.symbol(own)) {
            Some((phase, values)) => self.table([phase.re, phase.im].into_iter().chain(values)),
            None => self.complex_table(&transform.twiddles(pass)),
        });
        self.encoded.factors.insert((pass, symbol), table);
        table
    }

    fn fourier_pass(&mut self, x: Value, pass: usize, symbol: Symbol, is_inverse: bool) -> Value {
        let (transform, out, table) = (self.transform(), self.value(), self.factors(pass, symbol));
        let (radix, operands) =
            (transform.passes[pass].radix, vec![Slot(out), Slot(x), Number(table)]);
        if pass == 0 {
            let size = [self.machine.system.mesh.cells() / radix, UNIT_WORK * radix];
            self.sweep(if is_inverse { "to_real" } else { "from_real" }, operands, size);
        } else {
            let number =
                self.encoded.butterflies.insert_full((pass, is_inverse, table != NOTHING)).0;
            self.sweep(
                &format!("butterflies{number}"),
                operands,
                [transform.modes() / radix, UNIT_WORK * radix],
            );
            self.in_place();
        }
        self.mark(Form::Transform { table, is_inverse });
        out
    }

    /// Gives the last instruction, which is the last pass of a transform, one more slot and symbol.
    fn fan(&mut self, slot: Value, symbol: Symbol) {
        let table = self.factors(self.transform().passes.len() - 1, symbol);
        let last = self.instructions.last_mut().expect("there is one");
        last.cost += last.cost / (last.operands.len() / 2);
        last.operands.extend([Slot(slot), Number(table)]);
        last.works_in_place = false;
    }

    /// Whether a transform with `symbol` may share its last pass with others. On a line it is left
    /// whole, to be written out.
    pub fn may_fan(&self, symbol: Symbol) -> bool {
        self.machine.system.mesh.axes.len() > 1 && symbol != Symbol::default()
    }

    /// The sum of the spectra of some fields, each times its symbol.
    pub fn forward(&mut self, terms: &[(Value, Symbol)]) -> Value {
        let last = self.transform().passes.len() - 1;
        let begin = |&(x, symbol): &(Value, Symbol)| {
            let passes = usize::from(self.halves.contains(&x))..last;
            (passes.fold(x, |x, pass| self.fourier_pass(x, pass, symbol, false)), symbol)
        };
        let begun = terms.iter().map(begin).collect_vec();
        let out = self.fourier_pass(begun[0].0, last, begun[0].1, false);
        begun[1..].iter().for_each(|&(x, symbol)| self.fan(x, symbol));
        out
    }

    /// The fields of a spectrum times each of `symbols`. Their last pass may be left to what comes next.
    pub fn inverses(&mut self, x: Value, symbols: &[Symbol]) -> Vec<Value> {
        let last = self.transform().passes.len() - 1;
        let mut begun = vec![self.fourier_pass(x, last, symbols[0].conjugate(), true)];
        for symbol in &symbols[1..] {
            begun.push(self.value());
            self.fan(begun[begun.len() - 1], symbol.conjugate());
        }
        let go_on = |x: Value| {
            let half = (1..last)
                .rev()
                .fold(x, |x, pass| self.fourier_pass(x, pass, Symbol::default(), true));
            self.halves.insert(half);
            if self.machine.system.has_symbols { half } else { self.whole(half) }
        };
        begun.into_iter().map(go_on).collect()
    }

    /// Applies an operator, but may leave the last pass of an inverse transform to what comes next.
    pub fn begin(&mut self, operator: &Linear, x: Value) -> Value {
        match *operator {
            Linear::Dense { axis, matrix, is_transposed } => {
                self.multiply_lines(axis, (matrix, is_transposed), x)
            }
            Linear::Forward(symbol) => self.forward(&[(x, symbol)]),
            Linear::Inverse(symbol) => self.inverses(x, &[symbol])[0],
        }
    }

    /// `x` at the points, if it is half transformed.
    pub fn whole(&mut self, x: Value) -> Value {
        if self.halves.contains(&x) { self.fourier_pass(x, 0, Symbol::default(), true) } else { x }
    }

    pub fn apply(&mut self, operator: &Linear, x: Value) -> Value {
        let begun = self.begin(operator, x);
        self.whole(begun)
    }

    /// Adds what `fourier.wgsl` needs, if the state is spectra.
    pub fn define_transform(&self, defines: &mut serde_json::Value) {
        let (mesh, Some(transform)) = (&self.machine.system.mesh, &self.machine.system.transform)
        else {
            return;
        };
        let pass = |(number, &(pass, is_inverse, has_table)): (usize, &(usize, bool, bool))| {
            let (own, inner) = (transform.passes[pass], mesh.stride(transform.passes[pass].axis));
            json!({
                "name": format!("butterflies{number}"),
                "butterfly": butterfly(own.radix, own.outer),
                "is_inverse": is_inverse,
                "factors": has_table.then_some(if own.rest > 1 { "twiddles" } else { "symbol" }),
                "fans": has_table && own.rest == 1 && mesh.axes.len() > 1,
                "stride": own.rest * inner,
                "inner": inner,
            })
        };
        defines["spectral"] = true.into();
        defines["spectrum"] = json!(mesh.in_three(1, |axis| transform.angles[axis].len()));
        defines["first_axis"] = (3 - mesh.axes.len()).into();
        defines["real_pass"] = butterfly(transform.passes[0].radix, 1);
        defines["complex_passes"] = self.encoded.butterflies.iter().enumerate().map(pass).collect();
    }
}
