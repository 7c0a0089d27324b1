-- Written by `go run ./internal/compat` at schema version 1. Never edit it.
INSERT INTO fencepost.activity (minute, queue, completed, failed) VALUES
	('2026-12-25 11:37:00+00', 'default', 1, 7);
INSERT INTO fencepost.jobs (id, run_at, created_at, fencing_token, seed, priority, attempt, max_attempts, state, kind, queue, lease_token, lease_expires_at, lease_owner, started_at, last_owner, finished_at, tick_at, unique_key, unique_for, debounced, limit_key, args, metadata, history) VALUES
	(11, '2026-12-25 12:37:28.294966+00', '2026-12-25 11:37:28.294966+00', 0, 'c4cc2ce5-422e-4ffd-93c4-ea6694794f79', 5, 0, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'delayed', NULL, true, NULL, '"delayed"', '{"trace": "é"}', NULL),
	(12, '2026-12-25 11:37:28.304485+00', '2026-12-25 11:37:28.304485+00', 0, 'ee5dc35e-91a6-4e94-8963-962e3b83b55c', 0, 0, 25, 'queued', 'bill', 'paused', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'waiting', NULL, NULL, NULL, '"waiting"', NULL, NULL),
	(13, '2026-12-25 11:37:28.307457+00', '2026-12-25 11:37:28.307457+00', 0, 'd44416f1-36b7-44bc-b6b2-de8720c38416', 0, 0, 25, 'queued', 'posting', 'paused', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'account', '"first posting"', NULL, NULL),
	(14, '2026-12-25 11:37:28.310343+00', '2026-12-25 11:37:28.310343+00', 0, '8cbad51b-2d9e-4558-95e9-01bee73c3d87', 0, 0, 25, 'queued', 'posting', 'paused', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'account', '"second posting"', NULL, NULL),
	(1, '2026-12-25 11:37:28.274933+00', '2026-12-25 11:37:28.274933+00', 1, '0ff8c831-3245-44eb-a180-995061d25878', 0, 1, 25, 'completed', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 11:37:28.43954+00', 'host:30932:gzj3plxs', '2026-12-25 11:37:28.509123+00', NULL, 'completed', '876000:00:00', NULL, NULL, '"completed"', NULL, NULL),
	(3, '2026-12-25 12:37:28.541369+00', '2026-12-25 11:37:28.2811+00', 1, '08065ff5-7c48-4b3d-aba1-0456f769a01d', 0, 1, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 11:37:28.50948+00', 'host:30932:gzj3plxs', NULL, NULL, NULL, NULL, NULL, NULL, '"unknown"', NULL, '[{"at": "2026-12-25T11:37:28.541369+00:00", "event": "error", "owner": "host:30932:gzj3plxs", "token": 1, "attempt": 1, "message": "no reply", "started_at": "2026-12-25T11:37:28.50948+00:00"}]'),
	(4, '2026-12-25 12:37:28.58013+00', '2026-12-25 11:37:28.285922+00', 1, 'fc2a4fe8-85b1-4391-ae45-6a27b3680e4d', 0, 1, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 11:37:28.546136+00', 'host:30932:gzj3plxs', NULL, NULL, NULL, NULL, NULL, NULL, '"refused"', NULL, '[{"at": "2026-12-25T11:37:28.58013+00:00", "event": "error", "owner": "host:30932:gzj3plxs", "token": 1, "attempt": 1, "message": "connection refused", "started_at": "2026-12-25T11:37:28.546136+00:00"}]'),
	(5, '2026-12-25 11:37:28.287035+00', '2026-12-25 11:37:28.287035+00', 1, '532b5d97-f707-4d35-a8b1-5f6286f9b700', 0, 1, 25, 'dead', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 11:37:28.580511+00', 'host:30932:gzj3plxs', '2026-12-25 11:37:28.591445+00', NULL, NULL, NULL, NULL, NULL, '"parked"', NULL, '[{"at": "2026-12-25T11:37:28.591445+00:00", "event": "in_doubt", "owner": "host:30932:gzj3plxs", "token": 1, "attempt": 1, "message": "fencepost: the outcome of an external call is unknown: key \"send\": AtMostOnce forbids another try, so an operator must resolve it\nno reply", "started_at": "2026-12-25T11:37:28.580511+00:00"}]'),
	(8, '2026-12-25 11:37:28.291545+00', '2026-12-25 11:37:28.291545+00', 1, '2f19c000-b8c9-4d10-ac8e-365a1711f20b', 0, 1, 25, 'dead', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 11:37:28.621165+00', 'host:30932:gzj3plxs', '2026-12-25 11:37:28.638071+00', NULL, NULL, NULL, NULL, NULL, '"result lost"', NULL, '[{"at": "2026-12-25T11:37:28.638071+00:00", "event": "error", "owner": "host:30932:gzj3plxs", "token": 1, "attempt": 1, "message": "fencepost: ledger key \"send\": the call happened, but its result could not be kept: encode the result: a string is not valid UTF-8; use []byte for binary data", "started_at": "2026-12-25T11:37:28.621165+00:00"}]'),
	(9, '2026-12-25 11:37:28.293344+00', '2026-12-25 11:37:28.293344+00', 1, 'd6a06980-31bf-4a2a-a249-6b48f79da25a', 0, 1, 25, 'dead', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 11:37:28.638396+00', 'host:30932:gzj3plxs', '2026-12-25 11:37:28.646331+00', NULL, NULL, NULL, NULL, NULL, '"dead"', NULL, '[{"at": "2026-12-25T11:37:28.646331+00:00", "event": "error", "owner": "host:30932:gzj3plxs", "token": 1, "attempt": 1, "message": "the books are closed", "started_at": "2026-12-25T11:37:28.638396+00:00"}]'),
	(2, '2026-12-25 11:37:28.280415+00', '2026-12-25 11:37:28.280415+00', 1, '51874103-e590-42a3-b7d6-8c7488e06f75', 0, 1, 25, 'running', 'bill', 'default', 227080431987972242, '2026-12-25 11:38:08.416762+00', 'host:30932:gzj3plxs', '2026-12-25 11:37:28.43954+00', NULL, NULL, NULL, NULL, NULL, NULL, NULL, '"calling"', NULL, NULL),
	(10, '2026-12-25 12:37:28.294094+00', '2026-12-25 11:37:28.294094+00', 0, '7927a37e-98df-4a3d-9567-edca7bd47f3a', 0, 0, 25, 'cancelled', 'bill', 'default', NULL, NULL, NULL, NULL, NULL, '2026-12-25 11:37:38.567067+00', NULL, NULL, NULL, NULL, NULL, '"cancelled"', NULL, '[{"at": "2026-12-25T11:37:38.567067+00:00", "event": "cancelled_by_operator", "token": 0, "attempt": 0, "message": "not wanted"}]'),
	(7, '2026-12-25 11:37:38.587556+00', '2026-12-25 11:37:28.290224+00', 1, 'a37c5a4d-3669-40f5-a08d-a99b61ddde33', 0, 0, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 11:37:28.603743+00', 'host:30932:gzj3plxs', NULL, NULL, NULL, NULL, NULL, NULL, '"did not happen"', NULL, '[{"at": "2026-12-25T11:37:28.620902+00:00", "event": "in_doubt", "owner": "host:30932:gzj3plxs", "token": 1, "attempt": 1, "message": "fencepost: the outcome of an external call is unknown: key \"send\": AtMostOnce forbids another try, so an operator must resolve it\nno reply", "started_at": "2026-12-25T11:37:28.603743+00:00"}, {"at": "2026-12-25T11:37:38.58606+00:00", "event": "resolved", "token": 1, "attempt": 1, "message": "key \"send\" in scope \"invoice:did not happen\": did not happen"}, {"at": "2026-12-25T11:37:38.587556+00:00", "event": "retried", "token": 1, "attempt": 1}]'),
	(6, '2026-12-25 11:37:38.600816+00', '2026-12-25 11:37:28.287644+00', 1, 'b3c63064-8fa6-4500-a2d6-39c5f4d2bdcc', 0, 0, 25, 'queued', 'bill', 'default', NULL, NULL, NULL, '2026-12-25 11:37:28.591993+00', 'host:30932:gzj3plxs', NULL, NULL, NULL, NULL, NULL, NULL, '"happened"', NULL, '[{"at": "2026-12-25T11:37:28.603347+00:00", "event": "in_doubt", "owner": "host:30932:gzj3plxs", "token": 1, "attempt": 1, "message": "fencepost: the outcome of an external call is unknown: key \"send\": AtMostOnce forbids another try, so an operator must resolve it\nno reply", "started_at": "2026-12-25T11:37:28.591993+00:00"}, {"at": "2026-12-25T11:37:38.598537+00:00", "event": "resolved", "token": 1, "attempt": 1, "message": "key \"send\" in scope \"invoice:happened\": happened: in the provider''s log"}, {"at": "2026-12-25T11:37:38.600816+00:00", "event": "retried", "token": 1, "attempt": 1}]');
INSERT INTO fencepost.kinds (name, declared_by, queue, max_attempts, limited, keyed, concurrency, key_concurrency, ordered, skip_dead, rate_bucket, rate_step, rate_burst, key_rate_bucket, key_rate_step, key_rate_burst) VALUES
	('bill', 'host:30932:gzj3plxs', 'default', 25, false, false, NULL, NULL, false, false, NULL, NULL, NULL, NULL, NULL, NULL),
	('posting', 'host:30932:gzj3plxs', 'paused', 25, true, true, NULL, NULL, true, false, NULL, NULL, NULL, 'key-rate of posting', '00:00:00.001', 1),
	('report', 'host:30932:gzj3plxs', 'default', 25, false, false, NULL, NULL, false, false, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO fencepost.pauses (queue, paused_at, paused_until) VALUES
	('paused', '2026-12-25 11:37:28.268702+00', 'infinity'),
	('default', '2026-12-25 11:37:38.574128+00', 'infinity');
INSERT INTO fencepost.schedules (name, spec, zone, catch_up, next_at, last_at, updated_at, declared_by, kind, queue, priority, max_attempts, limit_key, args, metadata) VALUES
	('report', '0 9 1 1 *', 'Europe/Berlin', 1, '2027-01-01 08:00:00+00', NULL, '2026-12-25 11:37:28.394238+00', 'host:30932:gzj3plxs', 'report', 'default', 0, 25, NULL, '"yearly"', NULL);
INSERT INTO fencepost.side_effects (job_id, fencing_token, lease_token, created_at, updated_at, attempt, scope, key, method, state, result, fingerprint, idempotency_key, tries, first_try_at, last_error, parked_jobs, resolutions) VALUES
	(1, 1, 227080431987972242, '2026-12-25 11:37:28.461578+00', '2026-12-25 11:37:28.461578+00', 1, 'invoice:completed', 'number', 'once', 'done', '1', '7093fda846e50b267da144f7b3683ee1dd8838506939f6052b7370dd01fa2ad0', NULL, NULL, NULL, NULL, NULL, NULL),
	(1, 1, 227080431987972242, '2026-12-25 11:37:28.482282+00', '2026-12-25 11:37:28.482282+00', 1, 'fencepost.job:1', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(2, 1, 227080431987972242, '2026-12-25 11:37:28.472333+00', '2026-12-25 11:37:28.472333+00', 1, 'invoice:calling', 'number', 'once', 'done', '2', '3756e9db3af707c7583b6af3771b90d5fd94cd3d2722e2592c1cf131507578f9', NULL, NULL, NULL, NULL, NULL, NULL),
	(2, 1, 227080431987972242, '2026-12-25 11:37:28.49405+00', '2026-12-25 11:37:28.49405+00', 1, 'fencepost.job:2', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(1, 1, 227080431987972242, '2026-12-25 11:37:28.486026+00', '2026-12-25 11:37:28.494607+00', 1, 'fencepost.job:1', 'send', 'external', 'done', '"sent"', NULL, 'fp-c1c75845094222fa96794f5874ef2521d15309a6', 1, '2026-12-25 11:37:28.486026+00', NULL, NULL, NULL),
	(1, 1, 227080431987972242, '2026-12-25 11:37:28.499735+00', '2026-12-25 11:37:28.499735+00', 1, 'fencepost.job:1', 'receipt', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(2, 1, 227080431987972242, '2026-12-25 11:37:28.504503+00', '2026-12-25 11:37:28.504503+00', 1, 'fencepost.job:2', 'send', 'external', 'calling', NULL, NULL, 'fp-7b60bd6ba3e3d6ad21ec61016c7ea9559ba951d8', 1, '2026-12-25 11:37:28.504503+00', NULL, NULL, NULL),
	(3, 1, 153299422157940165, '2026-12-25 11:37:28.513801+00', '2026-12-25 11:37:28.513801+00', 1, 'invoice:unknown', 'number', 'once', 'done', '3', 'eb8bf0d80db323992f6b634aab492b1e6d9e96a8e87a511c2a0db75ab929452c', NULL, NULL, NULL, NULL, NULL, NULL),
	(3, 1, 153299422157940165, '2026-12-25 11:37:28.523586+00', '2026-12-25 11:37:28.523586+00', 1, 'fencepost.job:3', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(3, 1, 153299422157940165, '2026-12-25 11:37:28.527025+00', '2026-12-25 11:37:28.533728+00', 1, 'fencepost.job:3', 'send', 'external', 'unknown', NULL, NULL, 'fp-fcc5f91dd8de4653e79bdf6387133404039f99d3', 1, '2026-12-25 11:37:28.527025+00', 'no reply', NULL, NULL),
	(4, 1, 541747333315466592, '2026-12-25 11:37:28.558009+00', '2026-12-25 11:37:28.558009+00', 1, 'invoice:refused', 'number', 'once', 'done', '4', 'e953ee97626b8f0f05a302111063be70f3acc4f724012ed5173351d333928f45', NULL, NULL, NULL, NULL, NULL, NULL),
	(4, 1, 541747333315466592, '2026-12-25 11:37:28.564756+00', '2026-12-25 11:37:28.564756+00', 1, 'fencepost.job:4', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(4, 1, 541747333315466592, '2026-12-25 11:37:28.566892+00', '2026-12-25 11:37:28.578068+00', 1, 'fencepost.job:4', 'send', 'external', 'not_applied', NULL, NULL, 'fp-9f81f351819bc3866a21494e2c98c8904f03ca61', 1, '2026-12-25 11:37:28.566892+00', 'connection refused', NULL, NULL),
	(5, 1, 83413157423963778, '2026-12-25 11:37:28.58335+00', '2026-12-25 11:37:28.58335+00', 1, 'invoice:parked', 'number', 'once', 'done', '5', '1cfd1b0abe2851e4b6c142bea1a2f8557c1be89561a013e5da6d793e571a53b7', NULL, NULL, NULL, NULL, NULL, NULL),
	(5, 1, 83413157423963778, '2026-12-25 11:37:28.58592+00', '2026-12-25 11:37:28.58592+00', 1, 'fencepost.job:5', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(5, 1, 83413157423963778, '2026-12-25 11:37:28.587121+00', '2026-12-25 11:37:28.590062+00', 1, 'invoice:parked', 'send', 'external', 'unknown', NULL, NULL, 'fp-8facfdad92ba656faeb07d4038a9b851f00b7481', 1, '2026-12-25 11:37:28.587121+00', 'no reply', '{5}', NULL),
	(6, 1, 870320768188348938, '2026-12-25 11:37:28.599+00', '2026-12-25 11:37:28.599+00', 1, 'invoice:happened', 'number', 'once', 'done', '6', '91fd750cd24e4f563398cefaa569b0d5d938dbd1b05602633fbfffb1cab59e0b', NULL, NULL, NULL, NULL, NULL, NULL),
	(6, 1, 870320768188348938, '2026-12-25 11:37:28.600341+00', '2026-12-25 11:37:28.600341+00', 1, 'fencepost.job:6', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(7, 1, 660494815527428153, '2026-12-25 11:37:28.605028+00', '2026-12-25 11:37:28.605028+00', 1, 'invoice:did not happen', 'number', 'once', 'done', '7', '97bcefa9cb4d8afb8a9441d46263fa9858009b90190c3a3cc195da53e19fdd01', NULL, NULL, NULL, NULL, NULL, NULL),
	(7, 1, 660494815527428153, '2026-12-25 11:37:28.611378+00', '2026-12-25 11:37:28.611378+00', 1, 'fencepost.job:7', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(8, 1, 355690962023871527, '2026-12-25 11:37:28.622081+00', '2026-12-25 11:37:28.622081+00', 1, 'invoice:result lost', 'number', 'once', 'done', '8', 'efc4e37b27dadc33357408fac0a97b7b12bbb43047184c8d05c5f17130d65158', NULL, NULL, NULL, NULL, NULL, NULL),
	(8, 1, 355690962023871527, '2026-12-25 11:37:28.623244+00', '2026-12-25 11:37:28.623244+00', 1, 'fencepost.job:8', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(8, 1, 355690962023871527, '2026-12-25 11:37:28.627696+00', '2026-12-25 11:37:28.634527+00', 1, 'fencepost.job:8', 'send', 'external', 'done', NULL, NULL, 'fp-79e5a017c985c5bf02b5fe2d9d9663f780e9d7c5', 1, '2026-12-25 11:37:28.627696+00', 'encode the result: a string is not valid UTF-8; use []byte for binary data', '{8}', NULL),
	(9, 1, 721713223040153276, '2026-12-25 11:37:28.640543+00', '2026-12-25 11:37:28.640543+00', 1, 'invoice:dead', 'number', 'once', 'done', '9', '0453462f31b2bcf68e33a91f781b08dd5c985b78965be8af3122e02a912a39ed', NULL, NULL, NULL, NULL, NULL, NULL),
	(9, 1, 721713223040153276, '2026-12-25 11:37:28.642121+00', '2026-12-25 11:37:28.642121+00', 1, 'fencepost.job:9', 'book', 'once', 'done', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(9, 1, 721713223040153276, '2026-12-25 11:37:28.643094+00', '2026-12-25 11:37:28.644912+00', 1, 'fencepost.job:9', 'send', 'external', 'done', '"sent"', NULL, 'fp-19db9feaab9d405b0bc451384011f062ec9035f6', 1, '2026-12-25 11:37:28.643094+00', NULL, NULL, NULL),
	(7, 1, NULL, '2026-12-25 11:37:28.614491+00', '2026-12-25 11:37:38.581019+00', 1, 'invoice:did not happen', 'send', 'external', 'not_applied', NULL, NULL, 'fp-eb05d420666f01e6d18bc0d6edfb42b6da12b26f', 0, NULL, NULL, NULL, '[{"at": "2026-12-25T11:37:38.581019+00:00", "role": "postgres", "tries": 1, "outcome": "did_not_happen", "last_error": "no reply", "idempotency_key": "fp-b694bc280a3831fed6fae3abcd5478211af9ea22"}]'),
	(6, 1, NULL, '2026-12-25 11:37:28.60137+00', '2026-12-25 11:37:38.597586+00', 1, 'invoice:happened', 'send', 'external', 'done', '"answered"', NULL, 'fp-e52bb6d05b57b138a47c8a047d78ed8178807c31', 1, '2026-12-25 11:37:28.60137+00', NULL, NULL, '[{"at": "2026-12-25T11:37:38.597586+00:00", "note": "in the provider''s log", "role": "postgres", "tries": 1, "outcome": "happened", "last_error": "no reply", "idempotency_key": "fp-e52bb6d05b57b138a47c8a047d78ed8178807c31"}]');
INSERT INTO fencepost.turns (id, due_at, throttled, kind, key) OVERRIDING SYSTEM VALUE VALUES
	(1, '2026-12-25 11:37:28.307457+00', false, 'posting', 'account'),
	(2, '2026-12-25 11:37:28.310343+00', false, 'posting', 'account');
INSERT INTO fencepost.workers (id, started_at, seen_at, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck) VALUES
	('host:30932:gzj3plxs', '2026-12-25 11:37:28.377592+00', '2026-12-25 11:37:38.4632+00', '2026-12-25 11:38:08.4632+00', 'host', 30932, 'host:30932:0xbef57014000', '{bill,posting,report}', '{}', 2, 1, 0);
INSERT INTO public.books (name, number, receipt) VALUES
	('calling', 2, NULL),
	('completed', 1, 'sent'),
	('unknown', 3, NULL),
	('refused', 4, NULL),
	('parked', 5, NULL),
	('happened', 6, NULL),
	('did not happen', 7, NULL),
	('result lost', 8, NULL),
	('dead', 9, NULL);
INSERT INTO public.invoices (number, name) VALUES
	(1, 'completed'),
	(2, 'calling'),
	(3, 'unknown'),
	(4, 'refused'),
	(5, 'parked'),
	(6, 'happened'),
	(7, 'did not happen'),
	(8, 'result lost'),
	(9, 'dead');
INSERT INTO public.sends (name, key, in_doubt) VALUES
	('completed', 'fp-c1c75845094222fa96794f5874ef2521d15309a6', false),
	('calling', 'fp-7b60bd6ba3e3d6ad21ec61016c7ea9559ba951d8', false),
	('unknown', 'fp-fcc5f91dd8de4653e79bdf6387133404039f99d3', false),
	('refused', 'fp-9f81f351819bc3866a21494e2c98c8904f03ca61', false),
	('parked', 'fp-8facfdad92ba656faeb07d4038a9b851f00b7481', false),
	('happened', 'fp-e52bb6d05b57b138a47c8a047d78ed8178807c31', false),
	('did not happen', 'fp-b694bc280a3831fed6fae3abcd5478211af9ea22', false),
	('result lost', 'fp-79e5a017c985c5bf02b5fe2d9d9663f780e9d7c5', false),
	('dead', 'fp-19db9feaab9d405b0bc451384011f062ec9035f6', false);
SELECT pg_catalog.setval('fencepost.jobs_id_seq', 14, true);
SELECT pg_catalog.setval('fencepost.turns_id_seq', 2, true);
SELECT pg_catalog.setval('public.invoices_number_seq', 9, true);
