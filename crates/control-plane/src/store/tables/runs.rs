//! Writes and reads the rows of `stockade_runs`. Each read is one query.

use jiff::Timestamp;
use stockade_policy::team_in_name;
use stockade_protocol::run::RunId;
use tokio_postgres::types::Type;

use super::{Tables, bigint, column, instant, label, searches::searches};
use crate::{
    error::{Error, Result},
    store::{
        RunRecord, Term, Transaction, decode,
        postgres::{Param, Statement},
        run_filter,
    },
    wire::{Page, Run},
};

/// Only a run's result ever changes.
const PUT: &str = "
    INSERT INTO stockade_runs
        (id, status, task, caller, owner, node, team, started, exit_code, open, revision, memory_bytes, record)
    SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
    ON CONFLICT (id) DO UPDATE
    SET status = excluded.status, exit_code = excluded.exit_code, record = excluded.record";

const LIST_OF_SOME: &str = "
    SELECT record FROM stockade_runs WHERE id = ANY (ARRAY(
        (SELECT id FROM stockade_runs WHERE owner = $3 AND id < $1 ORDER BY id DESC LIMIT $2)
        UNION
        SELECT id FROM unnest($4) AS teams(name), LATERAL (
            SELECT id FROM stockade_runs WHERE team = name AND id < $1 ORDER BY id DESC LIMIT $2
        ) AS newest
        ORDER BY id DESC LIMIT $2
    )) ORDER BY id DESC";

impl Transaction<'_> {
    /// Adds runs, or replaces their results.
    pub(crate) fn put_run_rows(&mut self, records: &[&RunRecord]) -> Result<()> {
        let labels: [fn(&Run) -> String; 6] = [
            |run| run.id.to_string(),
            run_filter::status,
            |run| label(&run.task),
            |run| label(&run.caller.name),
            |run| label(run.caller.owner()),
            |run| label(&run.node),
        ];
        let runs = Vec::from_iter(records.iter().map(|record| &record.run));
        let mut put = Statement::new(PUT);
        for field in labels {
            put = put.bind(column(&runs, |run| field(run)), Type::TEXT_ARRAY);
        }
        let teams = column(&runs, |run| team_in_name(&run.task).map(label));
        let started = column(&runs, |run| instant(run.started));
        let codes = column(&runs, |run| run.result.as_ref()?.exit_code);
        let revisions = column(records, |record| bigint(record.revision));
        let memory = column(records, |record| bigint(record.memory_bytes));
        let texts = records.iter().map(serde_json::to_string);
        let texts = texts.collect::<serde_json::Result<Vec<_>>>()?;
        self.statements.push(
            put.bind(teams, Type::TEXT_ARRAY)
                .bind(started, Type::TIMESTAMPTZ_ARRAY)
                .bind(codes, Type::INT4_ARRAY)
                .bind(column(&runs, |run| run.open), Type::BOOL_ARRAY)
                .bind(revisions, Type::INT8_ARRAY)
                .bind(memory, Type::INT8_ARRAY)
                .bind(texts, Type::TEXT_ARRAY),
        );
        Ok(())
    }

    pub(crate) fn delete_run_rows(&mut self, records: &[RunRecord]) {
        let ids = column(records, |record| record.run.id.to_string());
        let delete = Statement::new("DELETE FROM stockade_runs WHERE id = ANY ($1)");
        self.statements.push(delete.bind(ids, Type::TEXT_ARRAY));
    }

    /// Reads a run. The transaction fails if its row changes meanwhile.
    pub(crate) async fn get_run_row(&mut self, id: RunId) -> Result<Option<RunRecord>> {
        let tables = self.store.known_tables();
        let tables = tables.ok_or_else(|| Error::internal("runs are not in a table"))?;
        let Some(text) = tables.run_text(id).await? else {
            return Ok(None);
        };
        let record = decode(&RunRecord::key(id), &text)?;
        self.statements.push(
            Statement::new("SELECT id FROM stockade_runs WHERE id = $1 AND record = $2 FOR UPDATE")
                .bind(id.to_string(), Type::TEXT)
                .bind(text, Type::TEXT)
                .or_conflict(),
        );
        Ok(Some(record))
    }
}

impl Tables<'_> {
    pub(crate) async fn run(self, id: RunId) -> Result<Option<RunRecord>> {
        let text = self.run_text(id).await?;
        text.map(|text| decode(&RunRecord::key(id), &text))
            .transpose()
    }

    async fn run_text(self, id: RunId) -> Result<Option<String>> {
        let (sql, id) = (
            "SELECT record FROM stockade_runs WHERE id = $1",
            id.to_string(),
        );
        Ok(self.values(sql, &[(&id, Type::TEXT)]).await?.pop())
    }

    /// The runs without a result, of one owner or of all.
    pub(crate) async fn active_runs(self, owner: Option<&str>) -> Result<Vec<Run>> {
        let sql = "SELECT record FROM stockade_runs WHERE status = 'running' AND ($1 IS NULL OR owner = $1)";
        self.runs(sql, &[(&owner.map(label), Type::TEXT)]).await
    }

    pub(crate) async fn count_active_runs(self, owner: &str) -> Result<usize> {
        let sql = "SELECT count(*) FROM stockade_runs WHERE status = 'running' AND owner = $1";
        let count = self
            .values::<i64>(sql, &[(&label(owner), Type::TEXT)])
            .await?;
        Ok(count.iter().sum::<i64>() as usize)
    }

    /// The memory of each run that a team has under way.
    pub(crate) async fn team_memory(self, team: &str) -> Result<Vec<u64>> {
        let sql = "SELECT memory_bytes FROM stockade_runs WHERE status = 'running' AND team = $1";
        let memory = self
            .values::<i64>(sql, &[(&label(team), Type::TEXT)])
            .await?;
        Ok(column(&memory, |bytes| bytes.unsigned_abs()))
    }

    /// The newest runs of one owner together with those of some teams, or of all.
    pub(crate) async fn list_runs(
        self,
        whose: Option<(&str, &[String])>,
        page: &Page,
    ) -> Result<Vec<Run>> {
        let (before, size) = bounds(page);
        let mut params: Vec<Param> = vec![(&before, Type::TEXT), (&size, Type::INT8)];
        let Some((owner, teams)) = whose else {
            let sql = "SELECT record FROM stockade_runs WHERE id < $1 ORDER BY id DESC LIMIT $2";
            return self.runs(sql, &params).await;
        };
        let (owner, teams) = (label(owner), column(teams, |team| label(team)));
        params.push((&owner, Type::TEXT));
        params.push((&teams, Type::TEXT_ARRAY));
        self.runs(LIST_OF_SOME, &params).await
    }

    /// The newest runs that meet all conditions.
    pub(crate) async fn search_runs(
        self,
        conditions: &[Vec<Term>],
        page: &Page,
    ) -> Result<Vec<Run>> {
        let (searches, values) = searches(conditions, 3);
        if searches.is_empty() {
            return Ok(Vec::new());
        }
        let newest = "ORDER BY id DESC LIMIT $2";
        let searches = column(&searches, |search| {
            format!("(SELECT id FROM stockade_runs WHERE id < $1{search} {newest})")
        });
        let sql = format!(
            "SELECT record FROM stockade_runs \
             WHERE id = ANY (ARRAY(SELECT id FROM ({}) AS found {newest})) ORDER BY id DESC",
            searches.join(" UNION ")
        );
        let (before, size) = bounds(page);
        let mut params: Vec<Param> = vec![(&before, Type::TEXT), (&size, Type::INT8)];
        for value in &values {
            params.push((value, Type::TEXT));
        }
        self.runs(&sql, &params).await
    }

    /// The oldest finished runs that started before `cutoff`.
    pub(crate) async fn finished_runs(
        self,
        cutoff: Timestamp,
        limit: usize,
    ) -> Result<Vec<RunRecord>> {
        let sql = "SELECT record FROM stockade_runs WHERE started < $1 AND status <> 'running' \
                   ORDER BY started LIMIT $2";
        let (cutoff, limit) = (instant(cutoff), bigint(limit as u64));
        self.records(sql, &[(&cutoff, Type::TIMESTAMPTZ), (&limit, Type::INT8)])
            .await
    }

    async fn runs(self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Run>> {
        let records = self.records(sql, params).await?;
        Ok(records.into_iter().map(|record| record.run).collect())
    }

    async fn records(self, sql: &str, params: &[Param<'_>]) -> Result<Vec<RunRecord>> {
        let texts = self.values::<String>(sql, params).await?;
        texts.iter().map(|text| decode("run", text)).collect()
    }
}

/// The id that a page's runs sort before, and how many it has.
fn bounds(page: &Page) -> (String, i64) {
    // Every id sorts before `~`, and on the same side of NUL as of the character after it.
    let before = page.before.as_deref().unwrap_or("~").replace('\0', "\x01");
    (before, bigint(page.size() as u64))
}
