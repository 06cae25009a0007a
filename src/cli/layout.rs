//! The options for data in another layout, and the files that are read under them.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use fieldwright::Dataset;
use fieldwright::data::{
    DataFile, Layout, LazyDataset, LazyPairs, Pairs, Readings, Selection, is_table,
};
use fieldwright::pde::{Boundary, Law};

use super::context::Context;

/// What a file was found to hold.
pub enum Data {
    Trajectories(LazyDataset<'static>),
    Pairs(LazyPairs<'static>),
}

/// Options for data in another layout. They apply to every data file that a command reads.
#[derive(Args)]
#[command(next_help_heading = "Data in another layout")]
pub struct Reading {
    /// Read this array as a field or a map, perhaps under a new name; repeatable
    #[arg(long, value_name = "[NEW=]NAME")]
    field: Vec<String>,
    /// Take an axis's coordinates from an array (t=tt) or from START:STEP (x=0:0.1); repeatable
    #[arg(long, value_name = "AXIS=NAME", value_parser = pair)]
    coord: Vec<(String, String)>,
    /// The order of the fields' axes, from sample, t, x, y, z and field
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    axes: Vec<String>,
    /// Keep a range of indices, as in t=0:42 or x=::2; repeatable
    #[arg(long, value_name = "AXIS=RANGE")]
    select: Vec<Selection>,
    /// The boundary, in place of the equation's or one chosen from the data
    #[arg(long)]
    pub boundary: Option<Boundary>,
}

fn pair(text: &str) -> Result<(String, String)> {
    let (left, right) = text.split_once('=').context("write AXIS=NAME")?;
    Ok((left.to_owned(), right.to_owned()))
}

fn noted<T: std::fmt::Display>(path: &Path, data: T, context: &Context) -> T {
    context.progress().note(&format!("{}: {data}", path.display()));
    data
}

impl Reading {
    pub fn layout(&self) -> Layout {
        let renamed = |text: &String| pair(text).unwrap_or((text.clone(), text.clone()));
        Layout {
            fields: self.field.iter().map(renamed).collect(),
            coordinates: self.coord.clone(),
            axes: self.axes.clone(),
            selections: self.select.clone(),
        }
    }

    /// Whether no option says anything about the layout.
    pub fn is_plain(&self) -> bool {
        self.field.is_empty()
            && self.coord.is_empty()
            && self.axes.is_empty()
            && self.select.is_empty()
    }

    /// Pairs or trajectories, by what `path` holds or what the options make of it.
    pub fn either(&self, path: &Path, context: &Context) -> Result<Data> {
        let (file, layout) = (DataFile::open(path)?, self.layout());
        Ok(match file.holds_pairs(&layout) {
            true => Data::Pairs(noted(path, file.pairs(&layout)?, context)),
            false => {
                Data::Trajectories(noted(path, file.dataset(&layout, context.progress())?, context))
            }
        })
    }

    pub fn lazy_pairs(&self, path: &Path, context: &Context) -> Result<LazyPairs<'static>> {
        Ok(noted(path, DataFile::open(path)?.pairs(&self.layout())?, context))
    }

    pub fn pairs(&self, path: &Path, context: &Context) -> Result<Pairs> {
        self.lazy_pairs(path, context)?.load()
    }

    pub fn lazy(&self, path: &Path, context: &Context) -> Result<LazyDataset<'static>> {
        Ok(noted(path, DataFile::open(path)?.dataset(&self.layout(), context.progress())?, context))
    }

    pub fn open(&self, path: &Path, context: &Context) -> Result<Dataset> {
        self.lazy(path, context)?.load()
    }

    pub fn open_some(&self, path: Option<&PathBuf>, context: &Context) -> Result<Option<Dataset>> {
        path.map(|path| self.open(path, context)).transpose()
    }

    /// Readings on the grid of `result`: a dataset, or a table with each at its nearest point.
    pub fn readings(
        &self,
        path: Option<&PathBuf>,
        result: &Dataset,
        context: &Context,
    ) -> Result<Option<Dataset>> {
        let Some(table) = path.filter(|path| is_table(path)) else {
            return self.open_some(path, context);
        };
        let readings = Readings::open(table, &result.grid, &result.fields, &result.labels)?;
        Ok(Some(readings.at_times(result.grid.times.clone())?.snapped()))
    }

    /// A dataset that must be complete.
    pub fn history(&self, path: &Path, context: &Context) -> Result<LazyDataset<'static>> {
        let history = self.lazy(path, context)?;
        history
            .check_complete()
            .with_context(|| format!("cannot learn from {}", path.display()))?;
        Ok(history)
    }

    /// The equation at `path`, unless there is no path or it is the word `none`.
    pub fn law_or_none(&self, path: Option<&Path>) -> Result<Option<Law>> {
        path.filter(|&path| path != "none").map(|path| self.law(path)).transpose()
    }

    pub fn law(&self, path: &Path) -> Result<Law> {
        let law = Law::open(path)?;
        Ok(self.boundary.into_iter().fold(law, Law::with_boundary))
    }
}
