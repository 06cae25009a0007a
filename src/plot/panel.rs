//! Draws a grid of heat maps, each with its axes and colour bar.

use std::sync::Once;

use anyhow::Result;
use itertools::Itertools;
use ndarray::{ArrayViewD, IxDyn};
use plotters::coord::Shift;
use plotters::prelude::*;

const PANEL_SIZE: (u32, u32) = (380, 290);
const BAR_WIDTH: u32 = 78;
const TITLE_HEIGHT: u32 = 28;
const AXIS_HEIGHT: u32 = 38;
const FONT: &str = "sans-serif";
const UNSEEN: RGBColor = RGBColor(150, 150, 150);

pub(super) type Place = (f64, f64);
type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

pub(super) struct Image {
    pub width: u32,
    pub height: u32,
    pub rgb: Vec<u8>,
}

/// A map from values to colours: diverging about zero if they have both signs.
#[derive(Clone, Copy)]
pub(super) struct Colours {
    low: f64,
    high: f64,
}

impl Colours {
    pub fn spanning(values: impl IntoIterator<Item = f64>) -> Self {
        let finite = values.into_iter().filter(|value| value.is_finite());
        let (low, high) =
            finite.fold((f64::MAX, f64::MIN), |(low, high), v| (low.min(v), high.max(v)));
        if low >= high {
            let centre = if low == high { low } else { 0.0 };
            let reach = centre.abs().max(1.0);
            return Self { low: centre - reach, high: centre + reach };
        }
        let reach = high.max(-low);
        if low < 0.0 && high > 0.0 { Self { low: -reach, high: reach } } else { Self { low, high } }
    }

    fn of(self, value: f64) -> RGBColor {
        if !value.is_finite() {
            return UNSEEN;
        }
        let share = (value - self.low) / (self.high - self.low);
        let colour = match self.low == -self.high {
            true => colorous::RED_BLUE.eval_continuous(1.0 - share),
            false => colorous::VIRIDIS.eval_continuous(share),
        };
        RGBColor(colour.r, colour.g, colour.b)
    }
}

/// One value, and where it is drawn.
pub(super) enum Mark {
    /// Between two opposite corners.
    Block([Place; 2], f64),
    /// Within four corners.
    Cell([Place; 4], f64),
    Dot(Place, f64),
}

pub(super) struct Panel {
    pub title: String,
    /// The names of the axes, across and up.
    pub axes: [&'static str; 2],
    pub marks: Vec<Mark>,
    pub colours: Colours,
}

impl Mark {
    /// The blocks of values `[up, across]` that are centred on the given coordinates.
    pub fn blocks(across: &[f64], up: &[f64], values: ArrayViewD<'_, f64>) -> Vec<Self> {
        let (across, up) = (edges(across), edges(up));
        let block = |(at, &value): (IxDyn, &f64)| {
            Self::Block([0, 1].map(|side| (across[at[1] + side], up[at[0] + side])), value)
        };
        values.indexed_iter().map(block).collect()
    }

    fn places(&self) -> &[Place] {
        match self {
            Self::Block(corners, _) => corners,
            Self::Cell(corners, _) => corners,
            Self::Dot(place, _) => std::slice::from_ref(place),
        }
    }
}

/// The edges of the cells around `centres`.
fn edges(centres: &[f64]) -> Vec<f64> {
    let &[first, .., last] = centres else { return vec![centres[0] - 0.5, centres[0] + 0.5] };
    let inner: Vec<f64> = centres.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0).collect();
    [&[2.0 * first - inner[0]], &inner[..], &[2.0 * last - inner[inner.len() - 1]]].concat()
}

fn span(coordinates: impl Iterator<Item = f64>) -> std::ops::Range<f64> {
    let finite = coordinates.filter(|value| value.is_finite());
    let (low, high) = finite.minmax().into_option().unwrap_or_default();
    if low < high { low..high } else { low - 0.5..high + 0.5 }
}

/// What the ticks are counted from: zero, unless they would then all look alike.
fn origin(range: &std::ops::Range<f64>) -> f64 {
    let width = range.end - range.start;
    let unit = 10f64.powf(width.log10().ceil());
    if range.start.abs() > 1e4 * width { (range.start / unit).round() * unit } else { 0.0 }
}

/// The `name` of an axis that spans `range`, less any origin.
fn caption(name: &str, range: &std::ops::Range<f64>) -> String {
    match origin(range) {
        0.0 => name.to_owned(),
        origin => format!("{name} {:+}", -origin),
    }
}

/// A tick's value on an axis that spans `range`, without the noise of its last digits.
fn tick(value: &f64, range: std::ops::Range<f64>) -> String {
    let (origin, unit) =
        (origin(&range), 10f64.powf((range.end - range.start).log10().floor() - 2.0));
    let value = &if origin == 0.0 { *value } else { ((value - origin) / unit).round() * unit };
    match value.abs() {
        size if size < 1e-9 * (range.end - range.start) => "0".to_owned(),
        1e-3..1e5 => format!("{}", *value as f32),
        _ => format!("{:e}", *value as f32),
    }
}

impl Panel {
    fn draw(&self, area: &Area<'_>) -> Result<()> {
        let (heading, body) = area.split_vertically(TITLE_HEIGHT);
        let style = |size: u32| (FONT, size).into_text_style(area);
        let width = area.estimate_text_size(&self.title, &style(16))?.0.max(1);
        let size = (16 * (PANEL_SIZE.0 - 56) / width).clamp(10, 16);
        heading.draw_text(&self.title, &style(size), (52, 9))?;
        let (map, bar) = body.split_horizontally(PANEL_SIZE.0 - BAR_WIDTH);

        let places = || self.marks.iter().flat_map(Mark::places);
        let (across, up) =
            (span(places().map(|place| place.0)), span(places().map(|place| place.1)));
        let mut chart = ChartBuilder::on(&map)
            .x_label_area_size(AXIS_HEIGHT)
            .y_label_area_size(52)
            .margin_right(8)
            .build_cartesian_2d(across.clone(), up.clone())?;
        let (canvas, paint) = (chart.plotting_area(), |value| self.colours.of(value).filled());
        // Dots of about this radius cover the panel.
        let radius = (130.0 / (self.marks.len() as f64).sqrt()).clamp(1.0, 4.0) as u32;
        for mark in &self.marks {
            match *mark {
                Mark::Block(corners, value) => {
                    canvas.draw(&Rectangle::new(corners, paint(value)))?
                }
                Mark::Cell(corners, value) => canvas.draw(&Polygon::new(corners, paint(value)))?,
                Mark::Dot(place, value) => {
                    canvas.draw(&Circle::new(place, radius, paint(value)))?
                }
            }
        }
        (chart.configure_mesh().disable_mesh().label_style((FONT, 13)))
            .x_labels(6)
            .y_labels(6)
            .x_label_formatter(&|value| tick(value, across.clone()))
            .y_label_formatter(&|value| tick(value, up.clone()))
            .x_desc(caption(self.axes[0], &across))
            .y_desc(caption(self.axes[1], &up))
            .draw()?;

        let Colours { low, high } = self.colours;
        let offset = origin(&(low..high));
        if offset != 0.0 {
            let foot = (PANEL_SIZE.1 - TITLE_HEIGHT - AXIS_HEIGHT + 14) as i32;
            bar.draw_text(&format!("{offset:+}"), &style(13), (0, foot))?;
        }
        let mut chart = ChartBuilder::on(&bar)
            .margin_bottom(AXIS_HEIGHT)
            .set_label_area_size(LabelAreaPosition::Right, BAR_WIDTH - 14)
            .build_cartesian_2d(0.0..1.0, low..high)?;
        let level = |step: u32| low + (high - low) * f64::from(step) / 128.0;
        chart.draw_series((0..128).map(|step| {
            Rectangle::new(
                [(0.0, level(step)), (1.0, level(step + 1))],
                self.colours.of(level(step)).filled(),
            )
        }))?;
        (chart.configure_mesh().disable_mesh().label_style((FONT, 13)))
            .y_labels(7)
            .y_label_formatter(&|value| tick(value, low..high))
            .draw()?;
        Ok(())
    }
}

pub(super) fn render(rows: &[Vec<Panel>]) -> Result<Image> {
    static REGISTER_FONT: Once = Once::new();
    REGISTER_FONT.call_once(|| {
        let registered =
            plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular());
        assert!(registered.is_ok(), "the built-in font loads");
    });
    let grid = (rows.len(), rows[0].len());
    let (width, height) = (PANEL_SIZE.0 * grid.1 as u32, PANEL_SIZE.1 * grid.0 as u32);
    let mut rgb = vec![255; 3 * width as usize * height as usize];
    let page = BitMapBackend::with_buffer(&mut rgb, (width, height)).into_drawing_area();
    for (panel, area) in rows.iter().flatten().zip(page.split_evenly(grid)) {
        panel.draw(&area)?;
    }
    drop(page);
    Ok(Image { width, height, rgb })
}
