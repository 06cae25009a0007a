//! Which axis of a field is which: from the user, from their names, or from their lengths.

use anyhow::{Context, Result, bail, ensure};
use itertools::{Itertools, izip};

use crate::data::array::Array;

/// A last axis no longer than this, with no coordinates, could as well be a list of fields.
const FEW_FIELDS: usize = 7;
const MOST_AXES: usize = 7;
/// Further names of z. Only a dimension or a column can have them, since fields do too.
const VERTICAL: [&str; 7] = ["depth", "height", "altitude", "level", "lev", "plev", "layer"];

/// What an axis stands for, in a dataset's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::data) enum Axis {
    Sample,
    Draw,
    T,
    X,
    Y,
    Z,
    Field,
}

use Axis::{Draw, Field, Sample, T, X, Y, Z};

/// The axes that have coordinates.
pub(super) const GRID: [Axis; 4] = [T, X, Y, Z];

impl Axis {
    const ALL: [Self; 7] = [Sample, Draw, T, X, Y, Z, Field];
    pub const SPACE: [Self; 3] = [X, Y, Z];

    /// What files call it, in any letter case. The first is our own name for it.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Sample => {
                &["sample", "samples", "member", "ensemble", "realization", "run", "trajectory"]
            }
            Draw => &["draw"],
            T => &["t", "time", "times", "tt", "t-coordinate"],
            X => &["x", "xx", "x-coordinate", "lon", "longitude"],
            Y => &["y", "yy", "y-coordinate", "lat", "latitude"],
            Z => &["z", "zz", "z-coordinate"],
            Field => &["field", "channel", "component", "variable"],
        }
    }

    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// All that a third axis of space may be called.
    pub fn vertical_names() -> impl Iterator<Item = &'static str> {
        Z.names().iter().copied().chain(VERTICAL)
    }

    pub fn is_vertical(name: &str) -> bool {
        Self::vertical_names().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn called(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|axis| axis.names().contains(&&*name.to_lowercase()))
    }
}

impl std::fmt::Display for Axis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl std::str::FromStr for Axis {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let axis = Self::called(name.trim()).filter(|&axis| axis != Draw);
        axis.with_context(|| {
            format!("there is no axis '{name}'; the axes are sample, t, x, y, z and field")
        })
    }
}

/// What each axis of an array in a file stands for. One of length one may stand for nothing.
pub(super) type Order = Vec<Option<Axis>>;

/// `array` with its axes in a dataset's order, and with one of samples and one of time in any case.
pub(super) fn arranged(mut array: Array<'static>, order: &Order) -> Array<'static> {
    for place in order.iter().positions(Option::is_none).rev() {
        array = array.at(place, 0);
    }
    let mut axes = order.iter().flatten().copied().collect_vec();
    for axis in [Sample, T] {
        if !axes.contains(&axis) {
            array = array.repeated(axes.len(), 1);
            axes.push(axis);
        }
    }
    array.permuted((0..axes.len()).sorted_by_key(|&place| axes[place]).collect())
}

/// Makes the axes of space that there are the first ones.
fn close_up(order: &mut Order) {
    let present = order.iter_mut().flatten().filter(|axis| Axis::SPACE.contains(axis));
    izip!(present.sorted(), Axis::SPACE).for_each(|(own, axis)| *own = axis);
}

/// What is known about the axes of a field.
pub(super) struct Clues<'a> {
    pub shape: &'a [usize],
    /// The axes that have coordinates, with how many if they are listed.
    pub known: Vec<(Axis, Option<usize>)>,
    /// What the name of each axis says, if they have names.
    pub named: Order,
    /// Whether the order sample, t, x, y, z is taken wherever it fits.
    pub has_usual_order: bool,
}

impl Clues<'_> {
    fn fits(&self, order: &Order) -> bool {
        let extent =
            |axis| order.iter().position(|&own| own == Some(axis)).map(|at| self.shape[at]);
        let agrees = |&(axis, length): &(Axis, Option<usize>)| match (extent(axis), length) {
            (Some(extent), Some(length)) => extent == length,
            (None, Some(length)) => axis != T || length == 1,
            (_, None) => true,
        };
        self.known.iter().all(agrees)
    }

    fn knows(&self, axis: Axis) -> bool {
        let is_here = |length: usize| length > 1 && self.shape.contains(&length);
        self.known.iter().any(|&(own, length)| own == axis && length.is_none_or(is_here))
    }

    fn mismatch(&self) -> String {
        let lengths =
            self.known.iter().filter_map(|(axis, n)| Some(format!("{axis} has {}", (*n)?)));
        format!("its fields have shape {:?}, but {}", self.shape, lengths.format(" and "))
    }

    /// `axes` in turn at those `places` of the shape, and nothing elsewhere.
    fn placed(&self, places: &[usize], axes: &[Axis]) -> Order {
        let axis =
            |place| izip!(places, axes).find(|(own, _)| **own == place).map(|(_, axis)| *axis);
        (0..self.shape.len()).map(axis).collect()
    }

    fn long_places(&self) -> Vec<usize> {
        self.shape.iter().positions(|&extent| extent > 1).collect()
    }

    /// Forgets that an axis is named as z is, unless there are two more of space: a section through
    /// a volume is a plane like any other.
    pub fn keep_z_for_volumes(&mut self) {
        let time = self.named.iter().position(|&axis| axis == Some(T));
        let is_of_space = |&place: &usize| match self.named.get(place) {
            Some(Some(axis)) => Axis::SPACE.contains(axis),
            _ => time.is_some_and(|time| time < place),
        };
        if self.long_places().into_iter().filter(is_of_space).count() < 3 {
            self.named.iter_mut().for_each(|axis| *axis = axis.filter(|&axis| axis != Z));
        }
    }

    /// The order that the user gave, for all axes or for the long ones.
    pub fn given(&self, names: &[String]) -> Result<Order> {
        let axes: Vec<Axis> = names.iter().map(|name| name.parse()).try_collect()?;
        let places = [(0..self.shape.len()).collect(), self.long_places()];
        let places = places.iter().find(|places| places.len() == axes.len());
        let is_valid = axes.iter().all_unique() && axes.contains(&T) && axes.contains(&X);
        let places = places.filter(|_| is_valid).with_context(|| {
            format!(
                "--axes must name each axis of the shape {:?} once, t and x among them",
                self.shape
            )
        })?;
        let mut order = self.placed(places, &axes);
        izip!(&mut order, self.shape).filter(|(_, n)| **n == 1).for_each(|(axis, _)| {
            axis.take_if(|axis| matches!(axis, Y | Z | Field));
        });
        close_up(&mut order);
        ensure!(self.fits(&order), "{}; check --axes", self.mismatch());
        Ok(order)
    }

    /// The order that the names give, if they say which axis is time. Of the others, one before
    /// time counts samples and those after it are space.
    pub fn by_name(&self) -> Option<Order> {
        let time = self.named.iter().position(|&axis| axis == Some(T))?;
        let is_idle = |(axis, extent): (&Option<Axis>, &usize)| {
            axis.filter(|axis| *extent > 1 || matches!(axis, Sample | T))
        };
        let mut order: Order = izip!(&self.named, self.shape).map(is_idle).collect();
        // Beside a latitude and a longitude, an axis of unknown name most likely counts members.
        let is_on_a_map = order.contains(&Some(X)) || order.contains(&Some(Y));
        let later = if is_on_a_map { [X, Y, Sample, Z] } else { [X, Y, Z, Sample] };
        for place in self.long_places() {
            let spare = if place < time { &[Sample][..] } else { &later };
            let spare = || spare.iter().copied().find(|&axis| !order.contains(&Some(axis)));
            order[place] = Some(order[place].or_else(spare)?);
        }
        let is_unique = order.iter().flatten().all_unique();
        close_up(&mut order);
        (is_unique && order.contains(&Some(X))).then_some(order)
    }

    /// The lists of `count` axes that a field may have, each in its usual order.
    fn usual(&self, count: usize, last: usize) -> Vec<Vec<Axis>> {
        let may_be_fields = self.knows(X) && !self.knows(Y) && last <= FEW_FIELDS;
        let has_z = self.knows(Y) && self.knows(Z);
        match count {
            2 => vec![vec![T, X]],
            3 if self.knows(Y) => vec![vec![T, X, Y]],
            3 => vec![vec![Sample, T, X]],
            4 if has_z => vec![vec![T, X, Y, Z]],
            4 if may_be_fields => vec![vec![Sample, T, X, Field], vec![Sample, T, X, Y]],
            4 => vec![vec![Sample, T, X, Y]],
            5 if has_z && last <= FEW_FIELDS => {
                vec![vec![Sample, T, X, Y, Z], vec![T, X, Y, Z, Field]]
            }
            5 if self.knows(Z) => vec![vec![Sample, T, X, Y, Z]],
            5 if last <= FEW_FIELDS => vec![vec![Sample, T, X, Y, Field]],
            5 if self.long_places().len() == 5 => vec![vec![Sample, T, X, Y, Z]],
            6 if self.knows(Z) && last <= FEW_FIELDS => vec![vec![Sample, T, X, Y, Z, Field]],
            _ => Vec::new(),
        }
    }

    /// The one order that the lengths allow. As few axes of length one as can be are left out.
    pub fn by_length(&self) -> Result<Order> {
        let (shape, long) = (self.shape, self.long_places());
        let is_plain = |order: &Order| {
            let is_flat = |(axis, &n): (&Option<Axis>, &usize)| {
                n == 1 && matches!(axis, Some(X | Y | Z | Field))
            };
            let contradicts = |(axis, named): (&Option<Axis>, &Option<Axis>)| {
                named.is_some() && axis.is_some() && axis != named
            };
            self.fits(order)
                && !izip!(order, shape).any(is_flat)
                && !izip!(order, &self.named).any(contradicts)
        };
        let short = shape.iter().positions(|&extent| extent == 1).take(MOST_AXES).collect_vec();
        let choices =
            (0..=short.len()).rev().flat_map(|count| short.iter().copied().combinations(count));
        let choices =
            choices.map(|kept| kept.into_iter().merge(long.iter().copied()).collect_vec());
        let (mut usual, mut others) = (Vec::new(), Vec::new());
        for places in choices.filter(|places| !places.is_empty()) {
            let lists = self.usual(places.len(), shape[places[places.len() - 1]]);
            if usual.is_empty() && self.has_usual_order {
                usual.extend(lists.iter().map(|axes| self.placed(&places, axes)).filter(is_plain));
            }
            // Fields in one array are taken only as its last axis.
            for axes in &lists {
                let all = axes.iter().copied().permutations(axes.len());
                let all = all.filter(|own| !own[..own.len() - 1].contains(&Field));
                others.extend(all.map(|axes| self.placed(&places, &axes)).filter(is_plain));
            }
        }
        ensure!(
            (2..=5).contains(&long.len()) || !others.is_empty(),
            "its fields have shape {shape:?}; expected ([sample,] t, x[, y[, z]])"
        );
        let readings = if usual.is_empty() { others } else { usual };
        let long_axes = |order: &Order| long.iter().filter_map(|&place| order[place]).join(",");
        match &readings.into_iter().unique_by(long_axes).collect_vec()[..] {
            [] => bail!("{}; name the coordinates with --coord", self.mismatch()),
            [only] => Ok(only.clone()),
            several => bail!(
                "the shape {shape:?} can be read in several ways; say which with {}",
                several.iter().map(|order| format!("--axes {}", long_axes(order))).join(" or ")
            ),
        }
    }
}
