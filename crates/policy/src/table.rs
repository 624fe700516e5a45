//! Reads a TOML table key by key, so that every mistake in it is found and has its place.

use std::str::FromStr;

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::invalid::{Invalid, choices, quote};
use crate::quantity::Unparsed;
use crate::report::Report;
use crate::source::Place;
use crate::toml_syntax;

/// A table whose keys are taken out one by one.
pub(crate) struct Table<'a> {
    /// Its key, or the start of the file.
    pub place: Place,
    pub report: &'a Report,
    file: &'a Place,
    entries: DeTable<'a>,
    asked: Vec<&'static str>,
}

/// One key of a table with its value.
pub(crate) struct Entry<'a> {
    pub key: String,
    pub key_place: Place,
    pub place: Place,
    report: &'a Report,
    file: &'a Place,
    value: Spanned<DeValue<'a>>,
}

impl<'a> Table<'a> {
    /// The top table of a file.
    pub(crate) fn parse(file: &'a Place, report: &'a Report) -> Option<Self> {
        let parsed = DeTable::parse(file.text()).map_err(|error| {
            let (place, problem) = toml_syntax::explain(file, &error);
            report.error(&place, problem);
        });
        Some(Self {
            entries: parsed.ok()?.into_inner(),
            place: file.part(0..0),
            asked: Vec::new(),
            file,
            report,
        })
    }

    pub(crate) fn entry(&mut self, key: &'static str) -> Option<Entry<'a>> {
        self.asked.push(key);
        let (key, value) = self.entries.remove_entry(key)?;
        Some(self.wrap(key.get_ref(), key.span(), value))
    }

    /// Whether one of these keys is there, and has not been taken yet.
    pub(crate) fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.entries.contains_key(*key))
    }

    /// The value of an optional key.
    pub(crate) fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        self.entry(key)?.value()
    }

    /// The entry of a key that must be there.
    pub(crate) fn require(&mut self, key: &'static str, hint: &str) -> Option<Entry<'a>> {
        let entry = self.entry(key);
        if entry.is_none() {
            self.report.error(
                &self.place,
                Invalid::new(format!("the key `{key}` is missing"), hint),
            );
        }
        entry
    }

    /// The entries of the table under `key`, whose keys are names that the author chose.
    pub(crate) fn named(&mut self, key: &'static str) -> Vec<Entry<'a>> {
        let table = self.entry(key).and_then(Entry::table);
        table.map(Self::rest).unwrap_or_default()
    }

    /// Reports each key that nobody asked for.
    pub(crate) fn finish(self) {
        let (known, report) = (self.asked.clone(), self.report);
        for entry in self.rest() {
            let hint = choices(&entry.key, "keys here", known.iter().copied());
            report.error(
                &entry.key_place,
                Invalid::new(format!("unknown key {}", quote(&entry.key)), hint),
            );
        }
    }

    fn rest(mut self) -> Vec<Entry<'a>> {
        let entries = std::mem::take(&mut self.entries).into_iter();
        entries
            .map(|(key, value)| self.wrap(key.get_ref(), key.span(), value))
            .collect()
    }

    fn wrap(
        &self,
        key: &str,
        key_span: std::ops::Range<usize>,
        value: Spanned<DeValue<'a>>,
    ) -> Entry<'a> {
        Entry {
            key: key.into(),
            key_place: self.file.part(key_span),
            place: self.file.part(value.span()),
            report: self.report,
            file: self.file,
            value,
        }
    }
}

impl<'a> Entry<'a> {
    pub(crate) fn value<T: DeserializeOwned>(&self) -> Option<T> {
        let value = T::deserialize(self.value.clone().into_deserializer());
        let value = value.map_err(|error| self.wrong_type(error.message()));
        self.report.accept(&self.place, value)
    }

    /// A size, time or count. Unlike [`Self::value`], this reports the hint of the type's parser.
    pub(crate) fn quantity<T: FromStr<Err = Invalid>>(&self) -> Option<T> {
        let Unparsed(text) = self.value()?;
        self.report.accept(&self.place, text.parse())
    }

    /// A string, number, date or Boolean, as the text that a caller would give for it.
    pub(crate) fn text(&self) -> Option<String> {
        match self.value.get_ref() {
            DeValue::Integer(_) => self.value::<i64>().map(|number| number.to_string()),
            DeValue::Datetime(time) => Some(time.to_string()),
            DeValue::Boolean(value) => Some(value.to_string()),
            _ => self.value(),
        }
    }

    pub(crate) fn table(self) -> Option<Table<'a>> {
        let problem = self.wrong_type("expected a table");
        let DeValue::Table(entries) = self.value.into_inner() else {
            return self.report.accept(&self.place, Err(problem));
        };
        Some(Table {
            place: self.key_place,
            report: self.report,
            file: self.file,
            entries,
            asked: Vec::new(),
        })
    }

    /// The members of an array.
    pub(crate) fn items(self) -> Vec<Self> {
        let problem = self.wrong_type("expected an array");
        let DeValue::Array(items) = self.value.into_inner() else {
            self.report.error(&self.place, problem);
            return Vec::new();
        };
        let item = |value: Spanned<DeValue<'a>>| Self {
            key: self.key.clone(),
            key_place: self.file.part(value.span()),
            place: self.file.part(value.span()),
            report: self.report,
            file: self.file,
            value,
        };
        items.into_iter().map(item).collect()
    }

    fn wrong_type(&self, cause: &str) -> Invalid {
        let cause: String = cause.chars().take(300).collect();
        Invalid::new(
            format!("bad value for {}: {cause}", quote(&self.key)),
            "text stands in \"quotes\", an array in [brackets], and a table in {braces} or under a [heading]",
        )
    }
}
