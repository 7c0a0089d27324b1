package upgrade_test

import "github.com/fencepost-go/fencepost/internal/testkit/testdb"

// rules lists, for each promise, a query for the rows that break it.
var rules = map[string]string{
	"every job took effect": `SELECT * FROM orders o WHERE feature NOT IN ('cancel', 'debounce')
		AND (SELECT count(*) FROM effects e WHERE e.job_id = o.job_id) = 0`,
	"both jobs of a pair took effect": `SELECT * FROM orders o WHERE (feature IN ('bill', 'posting') OR feature = 'export' AND key LIKE 'shared %')
		AND id NOT IN (SELECT order_id FROM effects GROUP BY 1 HAVING count(*) = 2)`,
	"no job took effect twice":   `SELECT job_id FROM effects GROUP BY 1 HAVING count(*) > 1`,
	"every effect has its order": `SELECT * FROM effects WHERE kind <> 'tick' AND order_id NOT IN (SELECT id FROM orders)`,
	"no cancelled job ran":       `SELECT * FROM orders JOIN effects USING (job_id) WHERE feature = 'cancel'`,
	"no paused job ran":          `SELECT * FROM orders JOIN effects USING (job_id) WHERE feature = 'pause' AND (began > resumed_at) IS NOT TRUE`,
	"a bill has one invoice": `SELECT o.id FROM orders o LEFT JOIN invoices i ON i.order_id = o.id
		WHERE feature IN ('bill', 'handover') GROUP BY 1 HAVING count(number) <> 1`,
	"a replay returns the invoice's number": `SELECT * FROM sends s JOIN invoices i USING (order_id) WHERE s.number <> i.number`,
	// An odd bill's two jobs send under a key each, and only the very first reply is lost.
	"a send is repeated only after a lost reply, in doubt and under its key": `
		SELECT o.id, count(s.key), count(DISTINCT s.key) FROM orders o LEFT JOIN sends s ON s.order_id = o.id WHERE feature IN ('bill', 'handover')
		GROUP BY o.id, feature HAVING count(DISTINCT s.key) <> CASE WHEN feature = 'bill' AND o.id % 2 = 1 THEN 2 ELSE 1 END
			OR count(s.key) - count(DISTINCT s.key) <> count(*) FILTER (WHERE in_doubt)
			OR count(*) FILTER (WHERE in_doubt) NOT BETWEEN 1 AND count(DISTINCT s.key)`,
	"a mail is sent once": `SELECT o.id FROM orders o LEFT JOIN sends s ON s.order_id = o.id WHERE feature = 'mail' GROUP BY 1 HAVING count(s.key) <> 1`,
	"a handover is sent by the release that began it, then by the other": `
		SELECT o.id FROM orders o JOIN sends s ON s.order_id = o.id WHERE feature = 'handover'
		GROUP BY o.id, o.key HAVING string_agg(release, ' to ' ORDER BY at) <> o.key`,
	"a lasting unique key has one job": `SELECT key FROM orders WHERE feature = 'unique for' GROUP BY 1 HAVING count(DISTINCT job_id) > 1`,
	"a unique key has one job at a time": `SELECT * FROM (
		SELECT id, started_at, lag(finished_at) OVER (PARTITION BY unique_key ORDER BY finished_at) AS free_at FROM fencepost.jobs WHERE kind = 'unique'
		) j WHERE started_at < free_at`,
	"a debounced key's newest args ran": `SELECT key, max(id) FROM orders WHERE feature = 'debounce' GROUP BY 1
		EXCEPT SELECT key, order_id FROM effects`,
	"exports keep their limits": `SELECT a.job_id FROM effects a JOIN effects b ON b.kind = a.kind AND b.began <= a.began AND a.began < b.ended
		WHERE a.kind = 'export' GROUP BY a.job_id HAVING count(*) > 2 OR count(*) > count(DISTINCT b.key)`,
	"postings run in order": `SELECT * FROM (
		SELECT job_id, began, lag(ended) OVER (PARTITION BY key ORDER BY job_id) AS free_at FROM effects WHERE kind = 'posting'
		) e WHERE began < free_at`,
	"every tick has one job": `SELECT * FROM (
		SELECT tick_at, tick_at - lag(tick_at) OVER (ORDER BY tick_at) AS gap FROM fencepost.jobs WHERE kind = 'tick'
		) j WHERE gap <> '1 second'`,
}

func (d database) audit() {
	for rule, breaches := range rules {
		if found := testdb.Value[string](d, d.pool, `SELECT coalesce(string_agg(b::text, E'\n'), '') FROM (`+breaches+` LIMIT 5) b`); found != "" {
			d.Errorf("it is not true that %s:\n%s", rule, found)
		}
	}
}
