-- Written by `go run ./internal/compat` at schema version 1. Never edit it.
INSERT INTO fencepost.activity (minute, queue, completed, failed) VALUES
	('2026-12-25 17:07:00+00', 'default', 1, 7);
INSERT INTO fencepost.jobs (id, run_at, created_at, fencing_token, seed, priority, attempt, max_attempts, state, kind, queue, lease_token, lease_expires_at, lease_owner, started_at, last_owner, finished_at, tick_at, unique_key, unique_for, debounced, limit_key, args, metadata, history) VALUES
	(11, '2026-12-25 18:07:04.520191+00', '2026-12-25 17:07:04.520191+00', 0, 'eba99120-cbfd-418d-aba4-c1a5c443254e', 5, 0, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'delayed', NULL, true, NULL, '"delayed"', '{"trace": "é"}', NULL),
	(12, '2026-12-25 17:07:04.52102+00', '2026-12-25 17:07:04.52102+00', 0, 'c288523a-6ea2-4f1e-8d70-cd61919a3f9b', 0, 0, 25, 'queued', 'bill', 'paused', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'waiting', NULL, NULL, NULL, '"waiting"', NULL, NULL),
	(13, '2026-12-25 17:07:04.522159+00', '2026-12-25 17:07:04.522159+00', 0, '0e86ed21-bcf4-4d5f-aad2-65661b92c6ad', 0, 0, 25, 'queued', 'posting', 'paused', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'account', '"first posting"', NULL, NULL),
	(14, '2026-12-25 17:07:04.523124+00', '2026-12-25 17:07:04.523124+00', 0, '6108c3f9-9978-4d88-b160-b29ace50caa1', 0, 0, 25, 'queued', 'posting', 'paused', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'account', '"second posting"', NULL, NULL),
	(1, '2026-12-25 17:07:04.512795+00', '2026-12-25 17:07:04.512795+00', 1, '1ac9c672-26fd-48a2-a126-9e3c99e70235', 0, 1, 25, 'completed', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 17:07:04.555512+00', 'host:22172:xsxhcdey', '2026-12-25 17:07:04.576773+00', NULL, 'completed', '876000:00:00', NULL, NULL, '"completed"', NULL, NULL),
	(3, '2026-12-25 18:07:04.582487+00', '2026-12-25 17:07:04.516996+00', 1, '137b3163-84b8-4983-ac81-dbf1bfc942a7', 0, 1, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 17:07:04.576971+00', 'host:22172:xsxhcdey', NULL, NULL, NULL, NULL, NULL, NULL, '"unknown"', NULL, '[{"at": "2026-12-25T17:07:04.582487+00:00", "event": "error", "owner": "host:22172:xsxhcdey", "token": 1, "attempt": 1, "message": "no reply", "started_at": "2026-12-25T17:07:04.576971+00:00"}]'),
	(4, '2026-12-25 18:07:04.586932+00', '2026-12-25 17:07:04.517453+00', 1, 'ec8af1e7-8e89-426e-a660-fedb6dc5d70b', 0, 1, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 17:07:04.582941+00', 'host:22172:xsxhcdey', NULL, NULL, NULL, NULL, NULL, NULL, '"refused"', NULL, '[{"at": "2026-12-25T17:07:04.586932+00:00", "event": "error", "owner": "host:22172:xsxhcdey", "token": 1, "attempt": 1, "message": "connection refused", "started_at": "2026-12-25T17:07:04.582941+00:00"}]'),
	(5, '2026-12-25 17:07:04.517883+00', '2026-12-25 17:07:04.517883+00', 1, '07fccad9-d4ca-4270-8fed-b873e957bd75', 0, 1, 25, 'dead', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 17:07:04.587146+00', 'host:22172:xsxhcdey', '2026-12-25 17:07:04.592247+00', NULL, NULL, NULL, NULL, NULL, '"parked"', NULL, '[{"at": "2026-12-25T17:07:04.592247+00:00", "event": "in_doubt", "owner": "host:22172:xsxhcdey", "token": 1, "attempt": 1, "message": "fencepost: the outcome of an external call is unknown: key \"send\": AtMostOnce forbids another try, so an operator must resolve it; see \"fencepost jobs show 5\"\nno reply", "started_at": "2026-12-25T17:07:04.587146+00:00"}]'),
	(8, '2026-12-25 17:07:04.519107+00', '2026-12-25 17:07:04.519107+00', 1, '11190187-f60a-4ede-bf36-27a03aa60edd', 0, 1, 25, 'dead', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 17:07:04.601638+00', 'host:22172:xsxhcdey', '2026-12-25 17:07:04.605284+00', NULL, NULL, NULL, NULL, NULL, '"result lost"', NULL, '[{"at": "2026-12-25T17:07:04.605284+00:00", "event": "error", "owner": "host:22172:xsxhcdey", "token": 1, "attempt": 1, "message": "fencepost: ledger key \"send\": the call happened, but its result could not be kept: encode the result: a string is not valid UTF-8; use []byte for binary data", "started_at": "2026-12-25T17:07:04.601638+00:00"}]'),
	(9, '2026-12-25 17:07:04.519458+00', '2026-12-25 17:07:04.519458+00', 1, '5ff2a725-5ed6-461b-a0c4-cd3ecf636ecf', 0, 1, 25, 'dead', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 17:07:04.60549+00', 'host:22172:xsxhcdey', '2026-12-25 17:07:04.609303+00', NULL, NULL, NULL, NULL, NULL, '"dead"', NULL, '[{"at": "2026-12-25T17:07:04.609303+00:00", "event": "error", "owner": "host:22172:xsxhcdey", "token": 1, "attempt": 1, "message": "the books are closed", "started_at": "2026-12-25T17:07:04.60549+00:00"}]'),
	(2, '2026-12-25 17:07:04.516464+00', '2026-12-25 17:07:04.516464+00', 1, '0427f867-3c77-4e18-99c5-a9a4c6705c1f', 0, 1, 25, 'running', 'bill', 'default', 802871133439477613, '2026-12-25 17:07:44.550808+00', 'host:22172:xsxhcdey', '2026-12-25 17:07:04.555512+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '"calling"', NULL, NULL),
	(10, '2026-12-25 18:07:04.519784+00', '2026-12-25 17:07:04.519784+00', 0, 'da849ab6-b886-450c-8d0c-3e354fcddb54', 0, 0, 25, 'cancelled', 'bill', 'default', NULL, NULL, NULL, NULL, NULL, '2026-12-25 17:07:14.627546+00', NULL, NULL, NULL, NULL, NULL, '"cancelled"', NULL, '[{"at": "2026-12-25T17:07:14.627546+00:00", "event": "cancelled_by_operator", "token": 0, "attempt": 0, "message": "not wanted"}]'),
	(6, '2026-12-25 17:07:14.638408+00', '2026-12-25 17:07:04.518296+00', 1, '04099a4e-4013-41e8-95ae-955727a5aa20', 0, 0, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 17:07:04.592535+00', 'host:22172:xsxhcdey', NULL, NULL, NULL, NULL, NULL, NULL, '"happened"', NULL, '[{"at": "2026-12-25T17:07:04.596783+00:00", "event": "in_doubt", "owner": "host:22172:xsxhcdey", "token": 1, "attempt": 1, "message": "fencepost: the outcome of an external call is unknown: key \"send\": AtMostOnce forbids another try, so an operator must resolve it; see \"fencepost jobs show 6\"\nno reply", "started_at": "2026-12-25T17:07:04.592535+00:00"}, {"at": "2026-12-25T17:07:14.637917+00:00", "event": "resolved", "token": 1, "attempt": 1, "message": "key \"send\" in scope \"invoice:happened\": happened: in the provider''s log"}, {"at": "2026-12-25T17:07:14.638408+00:00", "event": "retried", "token": 1, "attempt": 1}]'),
	(7, '2026-12-25 17:07:14.635294+00', '2026-12-25 17:07:04.518745+00', 1, 'b0649e3e-d23d-4aee-97ff-ee9af104f075', 0, 0, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 17:07:04.597067+00', 'host:22172:xsxhcdey', NULL, NULL, NULL, NULL, NULL, NULL, '"did not happen"', NULL, '[{"at": "2026-12-25T17:07:04.601428+00:00", "event": "in_doubt", "owner": "host:22172:xsxhcdey", "token": 1, "attempt": 1, "message": "fencepost: the outcome of an external call is unknown: key \"send\": AtMostOnce forbids another try, so an operator must resolve it; see \"fencepost jobs show 7\"\nno reply", "started_at": "2026-12-25T17:07:04.597067+00:00"}, {"at": "2026-12-25T17:07:14.63443+00:00", "event": "resolved", "token": 1, "attempt": 1, "message": "key \"send\" in scope \"invoice:did not happen\": did not happen"}, {"at": "2026-12-25T17:07:14.635294+00:00", "event": "retried", "token": 1, "attempt": 1}]');
INSERT INTO fencepost.kinds (name, declared_by, queue, max_attempts, limited, keyed, concurrency, key_concurrency, ordered, skip_dead, rate_bucket, rate_step, rate_burst, key_rate_bucket, key_rate_step, key_rate_burst) VALUES
	('bill', 'host:22172:xsxhcdey', 'default', 25, false, false, NULL, NULL, false, false, NULL, NULL, NULL, NULL, NULL, NULL),
	('posting', 'host:22172:xsxhcdey', 'paused', 25, true, true, NULL, NULL, true, false, NULL, NULL, NULL, 'key-rate of posting', '00:00:00.001', 1),
	('report', 'host:22172:xsxhcdey', 'default', 25, false, false, NULL, NULL, false, false, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO fencepost.pauses (queue, paused_at, paused_until) VALUES
	('paused', '2026-12-25 17:07:04.510539+00', 'infinity'),
	('default', '2026-12-25 17:07:14.630065+00', 'infinity');
INSERT INTO fencepost.schedules (name, spec, zone, catch_up, next_at, last_at, updated_at, declared_by, kind, queue, priority, max_attempts, limit_key, args, metadata) VALUES
	('report', '0 9 1 1 *', 'Europe/Berlin', 1, '2027-01-01 08:00:00+00', NULL, '2026-12-25 17:07:04.544674+00', 'host:22172:xsxhcdey', 'report', 'default', 0, 25, NULL, '"yearly"', NULL);
INSERT INTO fencepost.side_effects (job_id, fencing_token, lease_token, created_at, updated_at, attempt, scope, key, method, state, result, fingerprint, idempotency_key, tries, first_try_at, last_error, parked_jobs, resolutions) VALUES
	(2, 1, 802871133439477613, '2026-12-25 17:07:04.563564+00', '2026-12-25 17:07:04.563564+00', 1, 'invoice:calling', 'number', 'once', 'done', '1', '3756e9db3af707c7583b6af3771b90d5fd94cd3d2722e2592c1cf131507578f9', NULL, NULL, NULL, NULL, NULL, NULL),
	(2, 1, 802871133439477613, '2026-12-25 17:07:04.568773+00', '2026-12-25 17:07:04.568773+00', 1, 'fencepost.job:2', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(1, 1, 802871133439477613, '2026-12-25 17:07:04.564721+00', '2026-12-25 17:07:04.564721+00', 1, 'invoice:completed', 'number', 'once', 'done', '2', '7093fda846e50b267da144f7b3683ee1dd8838506939f6052b7370dd01fa2ad0', NULL, NULL, NULL, NULL, NULL, NULL),
	(1, 1, 802871133439477613, '2026-12-25 17:07:04.570601+00', '2026-12-25 17:07:04.570601+00', 1, 'fencepost.job:1', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(2, 1, 802871133439477613, '2026-12-25 17:07:04.571066+00', '2026-12-25 17:07:04.571066+00', 1, 'fencepost.job:2', 'send', 'external', 'calling', NULL, NULL, 'fp-90b32f4063f9a9417056e13b6855cb680bf08ad9', 1, '2026-12-25 17:07:04.571066+00', NULL, NULL, NULL),
	(1, 1, 802871133439477613, '2026-12-25 17:07:04.572162+00', '2026-12-25 17:07:04.573871+00', 1, 'fencepost.job:1', 'send', 'external', 'done', '"sent"', NULL, 'fp-7a118943b60e2b51ff23a8a774dff16ccdbd9da8', 1, '2026-12-25 17:07:04.572162+00', NULL, NULL, NULL),
	(1, 1, 802871133439477613, '2026-12-25 17:07:04.574441+00', '2026-12-25 17:07:04.574441+00', 1, 'fencepost.job:1', 'receipt', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(3, 1, 435705818129664526, '2026-12-25 17:07:04.578267+00', '2026-12-25 17:07:04.578267+00', 1, 'invoice:unknown', 'number', 'once', 'done', '3', 'eb8bf0d80db323992f6b634aab492b1e6d9e96a8e87a511c2a0db75ab929452c', NULL, NULL, NULL, NULL, NULL, NULL),
	(3, 1, 435705818129664526, '2026-12-25 17:07:04.579402+00', '2026-12-25 17:07:04.579402+00', 1, 'fencepost.job:3', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(3, 1, 435705818129664526, '2026-12-25 17:07:04.580099+00', '2026-12-25 17:07:04.581129+00', 1, 'fencepost.job:3', 'send', 'external', 'unknown', NULL, NULL, 'fp-cdc7234f7738cad2981f3c26e86af6dd3391354d', 1, '2026-12-25 17:07:04.580099+00', 'no reply', NULL, NULL),
	(4, 1, 318599042721033102, '2026-12-25 17:07:04.583805+00', '2026-12-25 17:07:04.583805+00', 1, 'invoice:refused', 'number', 'once', 'done', '4', 'e953ee97626b8f0f05a302111063be70f3acc4f724012ed5173351d333928f45', NULL, NULL, NULL, NULL, NULL, NULL),
	(4, 1, 318599042721033102, '2026-12-25 17:07:04.584651+00', '2026-12-25 17:07:04.584651+00', 1, 'fencepost.job:4', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(4, 1, 318599042721033102, '2026-12-25 17:07:04.585353+00', '2026-12-25 17:07:04.586252+00', 1, 'fencepost.job:4', 'send', 'external', 'not_applied', NULL, NULL, 'fp-dad450b63777777094f97f96ab8a9c294dae42e6', 1, '2026-12-25 17:07:04.585353+00', 'connection refused', NULL, NULL),
	(5, 1, 722605883363909251, '2026-12-25 17:07:04.587975+00', '2026-12-25 17:07:04.587975+00', 1, 'invoice:parked', 'number', 'once', 'done', '5', '1cfd1b0abe2851e4b6c142bea1a2f8557c1be89561a013e5da6d793e571a53b7', NULL, NULL, NULL, NULL, NULL, NULL),
	(5, 1, 722605883363909251, '2026-12-25 17:07:04.589115+00', '2026-12-25 17:07:04.589115+00', 1, 'fencepost.job:5', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(5, 1, 722605883363909251, '2026-12-25 17:07:04.58993+00', '2026-12-25 17:07:04.591257+00', 1, 'invoice:parked', 'send', 'external', 'unknown', NULL, NULL, 'fp-8facfdad92ba656faeb07d4038a9b851f00b7481', 1, '2026-12-25 17:07:04.58993+00', 'no reply', '{5}', NULL),
	(6, 1, 455982496898945783, '2026-12-25 17:07:04.593335+00', '2026-12-25 17:07:04.593335+00', 1, 'invoice:happened', 'number', 'once', 'done', '6', '91fd750cd24e4f563398cefaa569b0d5d938dbd1b05602633fbfffb1cab59e0b', NULL, NULL, NULL, NULL, NULL, NULL),
	(6, 1, 455982496898945783, '2026-12-25 17:07:04.594219+00', '2026-12-25 17:07:04.594219+00', 1, 'fencepost.job:6', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(7, 1, 637211760121333775, '2026-12-25 17:07:04.597871+00', '2026-12-25 17:07:04.597871+00', 1, 'invoice:did not happen', 'number', 'once', 'done', '7', '97bcefa9cb4d8afb8a9441d46263fa9858009b90190c3a3cc195da53e19fdd01', NULL, NULL, NULL, NULL, NULL, NULL),
	(7, 1, 637211760121333775, '2026-12-25 17:07:04.599143+00', '2026-12-25 17:07:04.599143+00', 1, 'fencepost.job:7', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(8, 1, 78633438766032364, '2026-12-25 17:07:04.602297+00', '2026-12-25 17:07:04.602297+00', 1, 'invoice:result lost', 'number', 'once', 'done', '8', 'efc4e37b27dadc33357408fac0a97b7b12bbb43047184c8d05c5f17130d65158', NULL, NULL, NULL, NULL, NULL, NULL),
	(8, 1, 78633438766032364, '2026-12-25 17:07:04.603139+00', '2026-12-25 17:07:04.603139+00', 1, 'fencepost.job:8', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(8, 1, 78633438766032364, '2026-12-25 17:07:04.603772+00', '2026-12-25 17:07:04.604603+00', 1, 'fencepost.job:8', 'send', 'external', 'done', NULL, NULL, 'fp-efba3b9cbc48815b644597fc51b710a03039dd60', 1, '2026-12-25 17:07:04.603772+00', 'encode the result: a string is not valid UTF-8; use []byte for binary data', '{8}', NULL),
	(9, 1, 39108509253827854, '2026-12-25 17:07:04.606119+00', '2026-12-25 17:07:04.606119+00', 1, 'invoice:dead', 'number', 'once', 'done', '9', '0453462f31b2bcf68e33a91f781b08dd5c985b78965be8af3122e02a912a39ed', NULL, NULL, NULL, NULL, NULL, NULL),
	(9, 1, 39108509253827854, '2026-12-25 17:07:04.607029+00', '2026-12-25 17:07:04.607029+00', 1, 'fencepost.job:9', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(9, 1, 39108509253827854, '2026-12-25 17:07:04.607758+00', '2026-12-25 17:07:04.60867+00', 1, 'fencepost.job:9', 'send', 'external', 'done', '"sent"', NULL, 'fp-3f94186769e2be1d8dfee2b5ea576523021a8ad3', 1, '2026-12-25 17:07:04.607758+00', NULL, NULL, NULL),
	(7, 1, NULL, '2026-12-25 17:07:04.599858+00', '2026-12-25 17:07:14.63404+00', 1, 'invoice:did not happen', 'send', 'external', 'not_applied', NULL, NULL, 'fp-eb05d420666f01e6d18bc0d6edfb42b6da12b26f', 0, NULL, NULL, NULL, '[{"at": "2026-12-25T17:07:14.63404+00:00", "role": "postgres", "tries": 1, "outcome": "did_not_happen", "last_error": "no reply", "idempotency_key": "fp-b694bc280a3831fed6fae3abcd5478211af9ea22"}]'),
	(6, 1, NULL, '2026-12-25 17:07:04.594986+00', '2026-12-25 17:07:14.637635+00', 1, 'invoice:happened', 'send', 'external', 'done', '"answered"', NULL, 'fp-e52bb6d05b57b138a47c8a047d78ed8178807c31', 1, '2026-12-25 17:07:04.594986+00', NULL, NULL, '[{"at": "2026-12-25T17:07:14.637635+00:00", "note": "in the provider''s log", "role": "postgres", "tries": 1, "outcome": "happened", "last_error": "no reply", "idempotency_key": "fp-e52bb6d05b57b138a47c8a047d78ed8178807c31"}]');
INSERT INTO fencepost.turns (id, due_at, throttled, kind, key) OVERRIDING SYSTEM VALUE VALUES
	(1, '2026-12-25 17:07:04.522159+00', false, 'posting', 'account'),
	(2, '2026-12-25 17:07:04.523124+00', false, 'posting', 'account');
INSERT INTO fencepost.workers (id, started_at, seen_at, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck) VALUES
	('host:22172:xsxhcdey', '2026-12-25 17:07:04.541128+00', '2026-12-25 17:07:14.589851+00', '2026-12-25 17:07:44.589851+00', 'host', 22172, 'host:22172:0x1dc8e59d2000', '{bill,posting,report}', '{}', 2, 1, 0);
INSERT INTO public.books (name, number, receipt) VALUES
	('calling', 1, NULL),
	('completed', 2, 'sent'),
	('unknown', 3, NULL),
	('refused', 4, NULL),
	('parked', 5, NULL),
	('happened', 6, NULL),
	('did not happen', 7, NULL),
	('result lost', 8, NULL),
	('dead', 9, NULL);
INSERT INTO public.invoices (number, name) VALUES
	(1, 'calling'),
	(2, 'completed'),
	(3, 'unknown'),
	(4, 'refused'),
	(5, 'parked'),
	(6, 'happened'),
	(7, 'did not happen'),
	(8, 'result lost'),
	(9, 'dead');
INSERT INTO public.sends (name, key, in_doubt) VALUES
	('calling', 'fp-90b32f4063f9a9417056e13b6855cb680bf08ad9', false),
	('completed', 'fp-7a118943b60e2b51ff23a8a774dff16ccdbd9da8', false),
	('unknown', 'fp-cdc7234f7738cad2981f3c26e86af6dd3391354d', false),
	('refused', 'fp-dad450b63777777094f97f96ab8a9c294dae42e6', false),
	('parked', 'fp-8facfdad92ba656faeb07d4038a9b851f00b7481', false),
	('happened', 'fp-e52bb6d05b57b138a47c8a047d78ed8178807c31', false),
	('did not happen', 'fp-b694bc280a3831fed6fae3abcd5478211af9ea22', false),
	('result lost', 'fp-efba3b9cbc48815b644597fc51b710a03039dd60', false),
	('dead', 'fp-3f94186769e2be1d8dfee2b5ea576523021a8ad3', false);
SELECT pg_catalog.setval('fencepost.jobs_id_seq', 14, true);
SELECT pg_catalog.setval('fencepost.turns_id_seq', 2, true);
SELECT pg_catalog.setval('public.invoices_number_seq', 9, true);
