BEGIN TRANSACTION;
CREATE TABLE handrail_allowances (
	tenant TEXT NOT NULL, 
	mode TEXT NOT NULL, 
	requester TEXT NOT NULL, 
	period TEXT NOT NULL, 
	cost BIGINT, 
	tokens BIGINT, 
	PRIMARY KEY (tenant, mode, requester, period)
);
CREATE TABLE handrail_audit (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	tenant TEXT NOT NULL, 
	at DOUBLE NOT NULL, 
	actor TEXT, 
	verified BOOLEAN DEFAULT 0 NOT NULL, 
	action TEXT NOT NULL, 
	run_id TEXT, 
	command_id TEXT, 
	subject TEXT, 
	detail TEXT, 
	detail_hash TEXT, 
	seq BIGINT, 
	hash TEXT
);
INSERT INTO "handrail_audit" VALUES(1,'default',1.7982362954621279239e+09,NULL,0,'user.added',NULL,NULL,'dana','{"roles":["finance"],"salt":"1fe2065094019d90"}','3940effa376bee026ccc3b698be7a1cfedb220a8f1170341241b017d7c54e55c',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(2,'default',1.79823629547015619275e+09,'lee',0,'run.requested','run_1a2af3c512a250b13b6ed',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(3,'default',1.79823629553355860714e+09,'lee',0,'command.queued','run_1a2af3c512a250b13b6ed','cmd_1a2af3c5169b010274d0a','refund','{"consequence":"Call refund with case=completed, order=Order(amount=Decimal(''250.00''), day=datetime.date(2026, 1, 2), at=datetime.datetime(2026, 1, 2, 0, 0, tzinfo=TzInfo(0)), tags={''a'', ''\u00fc''}, scan=b''\\x00\\xff'')","digest":"1:ae924c0e97f9addc0780817245c306861359b8c469943c535c11733ae32a2b67","key":"dbc2a8bc0e9d6ef1d35cbfaa9c966068","proposed_by":"code","policy":"e71e1afb28bc","verdict":"allow","evidence":[{"name":"order","ref":"completed","version":"1"}],"salt":"937007b8f2214b40"}','8b13235227cf45edf746924a9bca52ed6e1b1f4809af73b53c81259644bec633',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(4,'default',1.79823629554648160931e+09,'handrail',1,'command.sending','run_1a2af3c512a250b13b6ed','cmd_1a2af3c5169b010274d0a','refund','{"attempt":1,"key":"dbc2a8bc0e9d6ef1d35cbfaa9c966068","digest":"1:ae924c0e97f9addc0780817245c306861359b8c469943c535c11733ae32a2b67","salt":"c750cd388a7824b6"}','7453e789bc35c7a09d0b7eaa7fcb050c07cff2cf05ac93663d7d68e2906f2d53',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(5,'default',1.79823629554963922497e+09,'handrail',1,'command.succeeded','run_1a2af3c512a250b13b6ed','cmd_1a2af3c5169b010274d0a','refund','{"attempt":1,"provider_id":"re_completed","salt":"29315361929700d0"}','7ce196ddbd1ffeb9558df4a77850d89cc2b59e2aa798af8e1057071a8f634ad8',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(6,'default',1.79823629557398819919e+09,'lee',0,'run.requested','run_1a2af3c51951fd608c79c',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(7,'default',1.79823629558886027334e+09,'lee',0,'run.requested','run_1a2af3c51a4977f34fe5f',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(8,'default',1.79823629561365079879e+09,'lee',0,'run.requested','run_1a2af3c51bdf037998de4',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(9,'default',1.79823629562415027616e+09,'lee',0,'command.proposed','run_1a2af3c51bdf037998de4','cmd_1a2af3c51c7ca941d40b7','refund','{"consequence":"Call refund with case=approval_required, order=Order(amount=Decimal(''250.00''), day=datetime.date(2026, 1, 2), at=datetime.datetime(2026, 1, 2, 0, 0, tzinfo=TzInfo(0)), tags={''a'', ''\u00fc''}, scan=b''\\x00\\xff'')","digest":"1:80c72c9f5022c1be3629d3c44922dbea7e04aa39b087409e73aaa42f9bc3783c","key":"5b96eaf3a0e529becf467b6ccd111026","proposed_by":"code","policy":"e71e1afb28bc","verdict":"approval","evidence":[{"name":"order","ref":"approval_required","version":"1"}],"salt":"f2dd06d8d3450075"}','634adac51e6f3be571defff9fe7f830076d4144cddac87f268f5e780fa4f2d35',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(10,'default',1.79823629563633680342e+09,'lee',0,'run.requested','run_1a2af3c51d4d20c862388',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(11,'default',1.79823629565226316448e+09,'lee',0,'run.requested','run_1a2af3c51e38b877847d2',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(12,'default',1.79823629566659832007e+09,'lee',0,'run.requested','run_1a2af3c51f1e5028f52d4',NULL,'child',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(13,'default',1.79823629568812370298e+09,'lee',0,'run.requested','run_1a2af3c5207a2c1c98502',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(14,'default',1.79823629570267868042e+09,'lee',0,'run.requested','run_1a2af3c5216e2bf5a4a37',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(15,'default',1.79823629571559405332e+09,'lee',0,'command.queued','run_1a2af3c5216e2bf5a4a37','cmd_1a2af3c52223fa8fef55b','refund','{"consequence":"Call refund with case=reconciliation_required, order=Order(amount=Decimal(''250.00''), day=datetime.date(2026, 1, 2), at=datetime.datetime(2026, 1, 2, 0, 0, tzinfo=TzInfo(0)), tags={''a'', ''\u00fc''}, scan=b''\\x00\\xff'')","digest":"1:85383b848ce3d8fb4e746512958726fc7a4bb7751f5fd56a1dee1c8fd2f0eb78","key":"893da90801efd03480226eb53eddc528","proposed_by":"code","policy":"e71e1afb28bc","verdict":"allow","evidence":[{"name":"order","ref":"reconciliation_required","version":"1"}],"salt":"22401c2a29bb67a1"}','98cd71dc439be82d06e593e8d5fdec7125b34a4a148c9a8eda77155107918cdb',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(16,'default',1.79823629571990942959e+09,'handrail',1,'command.sending','run_1a2af3c5216e2bf5a4a37','cmd_1a2af3c52223fa8fef55b','refund','{"attempt":1,"key":"893da90801efd03480226eb53eddc528","digest":"1:85383b848ce3d8fb4e746512958726fc7a4bb7751f5fd56a1dee1c8fd2f0eb78","salt":"10a1b0ac785a5d26"}','be33d094ac9b9da6fa6cbf7c1e9c45e923659dba7f2d64e34f90adc4acff0830',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(17,'default',1.79823629572362494468e+09,'handrail',1,'command.unknown','run_1a2af3c5216e2bf5a4a37','cmd_1a2af3c52223fa8fef55b','refund','{"attempt":1,"reason":"ConnectionError: the reply was lost","salt":"51671f4d8448e9dd"}','559db35403a57100efebb87717628c718da6f837503df4be6d0392a6c66d7c7a',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(18,'default',1.79823629574769306184e+09,NULL,0,'run.requested','run_1a2af3c52414fd21c7916',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(19,'default',1.79823629575322580334e+09,NULL,0,'run.cancelled','run_1a2af3c52414fd21c7916',NULL,'job','{"reason":"Cancelled by an operator","salt":"60183787869f0441"}','07fe3b1c0b6edb07e60df2967373bc3cdf999234410d8e6b3a99ed9404302abe',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(20,'default',1.79823629576001310344e+09,NULL,0,'run.requested','run_1a2af3c524f1047c35caa',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(21,'default',1.7982362957621765136e+09,'lee',0,'run.requested','run_1a2af3c5251da17f67f56',NULL,'job',NULL,NULL,NULL,NULL);
INSERT INTO "handrail_audit" VALUES(22,'default',1.79823629577330136304e+09,NULL,0,'switch.off',NULL,NULL,'commands','{"reason":"an incident","scope":"every tenant","salt":"63ea08e96891d700"}','f97a8ce20ae7a6f43b0d36ee35e2a5ace8fe46d74d2f49963f52665dddcb4565',NULL,NULL);
INSERT INTO "handrail_audit" VALUES(23,'default',1.79823629598839211467e+09,'lee',0,'run.requested','run_1a2af3c53339ef357ec5c',NULL,'job',NULL,NULL,NULL,NULL);
CREATE TABLE handrail_audit_heads (
	tenant TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	hash TEXT NOT NULL, 
	PRIMARY KEY (tenant)
);
CREATE TABLE handrail_breakers (
	app TEXT NOT NULL, 
	dependency TEXT NOT NULL, 
	failures BIGINT DEFAULT 0 NOT NULL, 
	probes BIGINT DEFAULT 0 NOT NULL, 
	open_until DOUBLE, 
	PRIMARY KEY (app, dependency)
);
INSERT INTO "handrail_breakers" VALUES('archive','tool:refund',1,0,NULL);
CREATE TABLE handrail_callers (
	command_id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	PRIMARY KEY (command_id, run_id)
);
INSERT INTO "handrail_callers" VALUES('cmd_1a2af3c5169b010274d0a','run_1a2af3c512a250b13b6ed');
INSERT INTO "handrail_callers" VALUES('cmd_1a2af3c51c7ca941d40b7','run_1a2af3c51bdf037998de4');
INSERT INTO "handrail_callers" VALUES('cmd_1a2af3c52223fa8fef55b','run_1a2af3c5216e2bf5a4a37');
CREATE TABLE handrail_commands (
	id TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	app TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	chain TEXT NOT NULL, 
	flow TEXT NOT NULL, 
	environment TEXT NOT NULL, 
	name TEXT NOT NULL, 
	proposed_by TEXT NOT NULL, 
	live_key TEXT, 
	requester TEXT, 
	digest TEXT NOT NULL, 
	asked_digest TEXT NOT NULL, 
	fingerprint TEXT, 
	sensitive TEXT NOT NULL, 
	timeout DOUBLE NOT NULL, 
	compensates TEXT, 
	trace TEXT, 
	policy_version TEXT NOT NULL, 
	roles TEXT, 
	editors TEXT, 
	replaces TEXT, 
	replaced_by TEXT, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE, 
	decision TEXT, 
	decided_by TEXT, 
	decided_at DOUBLE, 
	status TEXT NOT NULL, 
	due_at DOUBLE, 
	attempt BIGINT DEFAULT 0 NOT NULL, 
	checks BIGINT DEFAULT 0 NOT NULL, 
	send_by DOUBLE, 
	settles_at DOUBLE, 
	settled_at DOUBLE, 
	withdrawal TEXT, 
	provider_id TEXT, 
	contradicted BOOLEAN DEFAULT 0 NOT NULL, 
	erased BOOLEAN DEFAULT 0 NOT NULL, 
	policy_reason TEXT, 
	decision_reason TEXT, 
	reason TEXT, 
	result TEXT, 
	resource TEXT NOT NULL, 
	consequence TEXT NOT NULL, 
	evidence TEXT NOT NULL, 
	arguments TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "handrail_commands" VALUES('cmd_1a2af3c5169b010274d0a','dbc2a8bc0e9d6ef1d35cbfaa9c966068','archive','default','run_1a2af3c512a250b13b6ed','run_1a2af3c512a250b13b6ed','job','production','refund','code','dbc2a8bc0e9d6ef1d35cbfaa9c966068','lee','1:ae924c0e97f9addc0780817245c306861359b8c469943c535c11733ae32a2b67','1:ae924c0e97f9addc0780817245c306861359b8c469943c535c11733ae32a2b67',NULL,'[]',45.0,NULL,NULL,'e71e1afb28bc',NULL,NULL,NULL,NULL,1.79823629553355860714e+09,NULL,NULL,NULL,NULL,'succeeded',NULL,1,0,1.79823634054648160938e+09,1.79823694054648160938e+09,1.79823629554963922497e+09,NULL,'re_completed',0,0,NULL,NULL,NULL,'"re_completed"','case=completed','Call refund with case=completed, order=Order(amount=Decimal(''250.00''), day=datetime.date(2026, 1, 2), at=datetime.datetime(2026, 1, 2, 0, 0, tzinfo=TzInfo(0)), tags={''a'', ''ü''}, scan=b''\x00\xff'')','[{"name":"order","ref":"completed","version":"1"}]','{"case":"completed","order":{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}}');
INSERT INTO "handrail_commands" VALUES('cmd_1a2af3c51c7ca941d40b7','5b96eaf3a0e529becf467b6ccd111026','archive','default','run_1a2af3c51bdf037998de4','run_1a2af3c51bdf037998de4','job','production','refund','code','5b96eaf3a0e529becf467b6ccd111026','lee','1:80c72c9f5022c1be3629d3c44922dbea7e04aa39b087409e73aaa42f9bc3783c','1:80c72c9f5022c1be3629d3c44922dbea7e04aa39b087409e73aaa42f9bc3783c',NULL,'[]',45.0,NULL,NULL,'e71e1afb28bc','["finance"]',NULL,NULL,NULL,1.79823629562415027616e+09,2.11359629562415027607e+09,NULL,NULL,NULL,'proposed',2.03475629562415027615e+09,0,0,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL,'case=approval_required','Call refund with case=approval_required, order=Order(amount=Decimal(''250.00''), day=datetime.date(2026, 1, 2), at=datetime.datetime(2026, 1, 2, 0, 0, tzinfo=TzInfo(0)), tags={''a'', ''ü''}, scan=b''\x00\xff'')','[{"name":"order","ref":"approval_required","version":"1"}]','{"case":"approval_required","order":{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}}');
INSERT INTO "handrail_commands" VALUES('cmd_1a2af3c52223fa8fef55b','893da90801efd03480226eb53eddc528','archive','default','run_1a2af3c5216e2bf5a4a37','run_1a2af3c5216e2bf5a4a37','job','production','refund','code','893da90801efd03480226eb53eddc528','lee','1:85383b848ce3d8fb4e746512958726fc7a4bb7751f5fd56a1dee1c8fd2f0eb78','1:85383b848ce3d8fb4e746512958726fc7a4bb7751f5fd56a1dee1c8fd2f0eb78',NULL,'[]',45.0,NULL,NULL,'e71e1afb28bc',NULL,NULL,NULL,NULL,1.79823629571559405332e+09,NULL,NULL,NULL,NULL,'unknown',1.79823630072362494465e+09,1,0,1.79823634071990942954e+09,1.79823694071990942957e+09,NULL,NULL,NULL,0,0,NULL,NULL,'ConnectionError: the reply was lost',NULL,'case=reconciliation_required','Call refund with case=reconciliation_required, order=Order(amount=Decimal(''250.00''), day=datetime.date(2026, 1, 2), at=datetime.datetime(2026, 1, 2, 0, 0, tzinfo=TzInfo(0)), tags={''a'', ''ü''}, scan=b''\x00\xff'')','[{"name":"order","ref":"reconciliation_required","version":"1"}]','{"case":"reconciliation_required","order":{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}}');
CREATE TABLE handrail_control (
	id INTEGER NOT NULL, 
	token TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "handrail_control" VALUES(1,'73410a66911d1e4e');
CREATE TABLE handrail_deliveries (
	message_id TEXT NOT NULL, 
	destination TEXT NOT NULL, 
	app TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	command_id TEXT NOT NULL, 
	recipient TEXT, 
	created_at DOUBLE NOT NULL, 
	due_at DOUBLE NOT NULL, 
	attempts BIGINT DEFAULT 0 NOT NULL, 
	PRIMARY KEY (message_id, destination)
);
CREATE TABLE handrail_evaluations (
	id TEXT NOT NULL, 
	app TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	candidate TEXT NOT NULL, 
	against TEXT NOT NULL, 
	verdict TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	report TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE handrail_holds (
	id TEXT NOT NULL, 
	scope TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	model_calls BIGINT DEFAULT 0 NOT NULL, 
	tool_calls BIGINT DEFAULT 0 NOT NULL, 
	input_tokens BIGINT DEFAULT 0 NOT NULL, 
	output_tokens BIGINT DEFAULT 0 NOT NULL, 
	cost BIGINT DEFAULT 0 NOT NULL, 
	retries BIGINT DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id, scope)
);
CREATE TABLE handrail_outbox (
	id TEXT NOT NULL, 
	app TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	command_id TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	users_told BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "handrail_outbox" VALUES('msg_1a2af3c51c8697952c75b','archive','default','approval.requested','cmd_1a2af3c51c7ca941d40b7',1.79823629562415027616e+09,0);
INSERT INTO "handrail_outbox" VALUES('msg_1a2af3c522b9b7f26bc5d','archive','default','command.unknown','cmd_1a2af3c52223fa8fef55b',1.79823629572362494468e+09,0);
CREATE TABLE handrail_pruned (
	run_id TEXT NOT NULL, 
	app TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	"key" TEXT, 
	status TEXT NOT NULL, 
	chain TEXT NOT NULL, 
	PRIMARY KEY (run_id)
);
CREATE TABLE handrail_releases (
	app TEXT NOT NULL, 
	name TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	content TEXT NOT NULL, 
	PRIMARY KEY (app, name)
);
CREATE TABLE handrail_rollouts (
	app TEXT NOT NULL, 
	state TEXT NOT NULL, 
	PRIMARY KEY (app)
);
CREATE TABLE handrail_runs (
	id TEXT NOT NULL, 
	app TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	flow TEXT NOT NULL, 
	version TEXT NOT NULL, 
	"key" TEXT, 
	requester TEXT, 
	environment TEXT NOT NULL, 
	budget TEXT NOT NULL, 
	chain TEXT NOT NULL, 
	retry_of TEXT, 
	root_id TEXT, 
	ancestors TEXT, 
	release TEXT, 
	mode TEXT NOT NULL, 
	trace TEXT, 
	encoding INTEGER NOT NULL, 
	inputs_digest TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	deadline_at DOUBLE, 
	status TEXT NOT NULL, 
	due_at DOUBLE, 
	epoch BIGINT DEFAULT 0 NOT NULL, 
	owner TEXT, 
	signals BIGINT DEFAULT 0 NOT NULL, 
	stalls BIGINT DEFAULT 0 NOT NULL, 
	recoveries BIGINT DEFAULT 0 NOT NULL, 
	started_at DOUBLE, 
	ended_at DOUBLE, 
	wait_reason TEXT, 
	watches_controls BOOLEAN DEFAULT 0 NOT NULL, 
	model_calls BIGINT DEFAULT 0 NOT NULL, 
	tool_calls BIGINT DEFAULT 0 NOT NULL, 
	input_tokens BIGINT DEFAULT 0 NOT NULL, 
	output_tokens BIGINT DEFAULT 0 NOT NULL, 
	cost BIGINT DEFAULT 0 NOT NULL, 
	retries BIGINT DEFAULT 0 NOT NULL, 
	worked DOUBLE DEFAULT 0 NOT NULL, 
	commands BIGINT DEFAULT 0 NOT NULL, 
	children BIGINT DEFAULT 0 NOT NULL, 
	saw_person BOOLEAN DEFAULT 0 NOT NULL, 
	path TEXT, 
	erased BOOLEAN DEFAULT 0 NOT NULL, 
	wait TEXT, 
	stop TEXT, 
	traceback TEXT, 
	evidence TEXT, 
	partial TEXT, 
	result TEXT, 
	inputs TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "handrail_runs" VALUES('run_1a2af3c512a250b13b6ed','archive','default','job','1','completed','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c512a250b13b6ed',NULL,NULL,NULL,NULL,'live',NULL,1,'1:d4e14eaa0a6634af03106d6f52d3d50bf2bc02aa00337c0f266ac962069bea58',1.79823629547015619275e+09,NULL,'completed',NULL,1,NULL,1,0,0,1.79823629547015619275e+09,1.79823629555881285666e+09,NULL,0,1,3,26,2,28000000,0,8.25917190004474832676e-02,1,0,0,'394fba842c922184',0,NULL,NULL,NULL,'[["order","completed","1"]]','{"amount":"250.00"}','"late re_completed"','{"case":"completed"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c51951fd608c79c','archive','default','job','1','failed','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c51951fd608c79c',NULL,NULL,NULL,NULL,'live',NULL,1,'1:46873a6f60531ab840210826b72955b4472f85e21080d5c0cfb7fa847b03ecef',1.79823629557398819919e+09,NULL,'failed',NULL,1,NULL,0,0,0,1.79823629557398819919e+09,1.79823629558678269382e+09,NULL,0,1,2,26,2,28000000,0,1.10724010000922135077e-02,0,0,0,'9a1a41794834f5fc',0,NULL,'{"reason":"error","message":"The flow''s code failed after step 3 (label): ValueError: a bug, since fixed","step":"label","arguments":{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","\u00fc"],"scan":"AP8="},"explanation":null}','Traceback (most recent call last):
  File "src/handrail/_runtime/playing.py", line 49, in _caught
    return Returned(await root.run(body))
                    ^^^^^^^^^^^^^^^^^^^^
  File "src/handrail/_runtime/branches.py", line 107, in run
    result = await body()
             ^^^^^^^^^^^^
  File "src/handrail/_runtime/advance.py", line 94, in _flow
    return await call_flow(gate, flow)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "src/handrail/_runtime/playing.py", line 62, in call_flow
    result = await flow.function(claim.runtime.handle(gate), **inputs)
             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "tests/compatibility/archive.py", line 82, in job
    await trouble(run, case)
  File "tests/compatibility/archive.py", line 91, in trouble
    raise ValueError("a bug, since fixed")
ValueError: a bug, since fixed
','[["order","failed","1"]]','{"amount":"250.00"}',NULL,'{"case":"failed"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c51a4977f34fe5f','archive','default','job','1','input_required','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c51a4977f34fe5f',NULL,NULL,NULL,NULL,'live',NULL,1,'1:ddfd9d8416a00005519fbffdacc22822c78bc47083697dff14e52592a8c6e20b',1.79823629558886027334e+09,NULL,'input_required',NULL,1,NULL,0,0,0,1.79823629558886027334e+09,NULL,'input',0,1,2,26,2,28000000,0,1.26719099998808815144e-02,0,0,1,NULL,0,'{"message":"Anything to add?","step":"note#0","schema":{"type":"string"}}',NULL,NULL,'[["order","input_required","1"]]','{"amount":"250.00"}',NULL,'{"case":"input_required"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c51bdf037998de4','archive','default','job','1','approval_required','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c51bdf037998de4',NULL,NULL,NULL,NULL,'live',NULL,1,'1:38bb3531f88327ab5c0987fa1fc8e6291b58b31e827539447e6e5d3c03c74e97',1.79823629561365079879e+09,NULL,'approval_required',2.11359629562415027607e+09,1,NULL,0,0,0,1.79823629561365079879e+09,NULL,'approval',0,1,3,26,2,28000000,0,1.57248860004983725957e-02,1,0,1,NULL,0,'{"message":"Waiting for approval of cmd_1a2af3c51c7ca941d40b7: Call refund with case=approval_required, order=Order(amount=Decimal(''250.00''), day=datetime.date(2026, 1, 2), at=datetime.datetime(2026, 1, 2, 0, 0, tzinfo=TzInfo(0)), tags={''a'', ''\u00fc''}, scan=b''\\x00\\xff'')","command":"cmd_1a2af3c51c7ca941d40b7"}',NULL,NULL,'[["order","approval_required","1"]]','{"amount":"250.00"}',NULL,'{"case":"approval_required"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c51d4d20c862388','archive','default','job','1','waiting','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c51d4d20c862388',NULL,NULL,NULL,NULL,'live',NULL,1,'1:4a9a2fb1fcf267b51745effa4439c2d82ba31ce8a425c89dddf1dbd5ae3c1131',1.79823629563633680342e+09,NULL,'waiting',1.79823989564535188668e+09,1,NULL,0,0,0,1.79823629563633680342e+09,NULL,'timer',0,1,2,26,2,28000000,0,1.06441099997027777135e-02,0,0,0,NULL,0,'{"message":"In step 4 (sleep), it waits until 2026-12-25 23:04:55 UTC (timer)"}',NULL,NULL,'[["order","waiting","1"]]','{"amount":"250.00"}',NULL,'{"case":"waiting"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c51e38b877847d2','archive','default','job','1','delegating','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c51e38b877847d2',NULL,NULL,NULL,NULL,'live',NULL,1,'1:b6b00b850463e4a0ac722b5b3a4475da5f78c9453154aa7c9225b5ecf36d098b',1.79823629565226316448e+09,NULL,'waiting',NULL,1,NULL,0,0,0,1.79823629565226316448e+09,NULL,'child',0,1,2,26,2,28000000,0,1.71171369993317057378e-02,0,1,0,NULL,0,'{"message":"Waiting for the child run_1a2af3c51f1e5028f52d4 (child)","child":"run_1a2af3c51f1e5028f52d4"}',NULL,NULL,'[["order","delegating","1"]]','{"amount":"250.00"}',NULL,'{"case":"delegating"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c51f1e5028f52d4','archive','default','child','1','run_1a2af3c51e38b877847d2/b1a231343930ea0e842d81a7ecbe7aa8','lee','production','{"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','b1a231343930ea0e842d81a7ecbe7aa8',NULL,'run_1a2af3c51e38b877847d2','run_1a2af3c51e38b877847d2',NULL,'live',NULL,1,'1:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a',1.79823629566659832007e+09,NULL,'input_required',NULL,1,NULL,0,0,0,1.79823629567624807359e+09,NULL,'input',0,0,0,0,0,0,0,2.29628899978706613183e-03,0,0,1,NULL,0,'{"message":"Anything to add?","step":"note#0","schema":{"type":"string"}}',NULL,NULL,NULL,NULL,NULL,'{}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c5207a2c1c98502','archive','default','job','1','budget_exceeded','lee','production','{"model_calls":1,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c5207a2c1c98502',NULL,NULL,NULL,NULL,'live',NULL,1,'1:5288b1e2f92f92d32e92e70eb19ea19c248b236c37885a08d1c19094f15c66a8',1.79823629568812370298e+09,NULL,'budget_exceeded',NULL,1,NULL,0,0,0,1.79823629568812370298e+09,1.79823629570059752465e+09,NULL,0,1,2,26,2,28000000,0,1.05753249999906984157e-02,0,0,0,'002abea6608a9a4f',0,NULL,'{"reason":"model_calls","message":"Stopped at the model-call limit in step 4 (second); amount kept","step":"second","arguments":null,"explanation":null}',NULL,'[["order","budget_exceeded","1"]]','{"amount":"250.00"}',NULL,'{"case":"budget_exceeded"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c5216e2bf5a4a37','archive','default','job','1','reconciliation_required','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c5216e2bf5a4a37',NULL,NULL,NULL,NULL,'live',NULL,1,'1:547e7b1795cc0ee2c6a78e1c1fa250b0852bfec79199b0bbc22670ec5572fbcb',1.79823629570267868042e+09,NULL,'reconciliation_required',NULL,2,NULL,1,0,0,1.79823629570267868042e+09,NULL,'reconciliation',0,1,3,26,2,28000000,0,3.07071959996392251923e-02,1,0,1,NULL,0,'{"message":"The outcome of cmd_1a2af3c52223fa8fef55b (refund) is unknown: ConnectionError: the reply was lost","command":"cmd_1a2af3c52223fa8fef55b"}',NULL,NULL,'[["order","reconciliation_required","1"]]','{"amount":"250.00"}',NULL,'{"case":"reconciliation_required"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c52414fd21c7916','archive','default','job','1','cancelled',NULL,'production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c52414fd21c7916',NULL,NULL,NULL,NULL,'live',NULL,1,'1:c567856f08a90d322165f566054b7827d4d79799474416df65ed523829a05a94',1.79823629574769306184e+09,NULL,'cancelled',NULL,0,NULL,0,0,0,NULL,1.79823629575322580334e+09,NULL,0,0,0,0,0,0,0,0.0,0,0,0,NULL,0,NULL,'{"reason":"cancelled","message":"Cancelled by an operator","step":null,"arguments":null,"explanation":null}',NULL,NULL,NULL,NULL,'{"case":"cancelled"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c524f1047c35caa','archive','default','job','1','created',NULL,'production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c524f1047c35caa',NULL,NULL,NULL,NULL,'live',NULL,1,'1:9705bb257d87d857436218758e9bf0a73d8b5fa1dd7585ee96cc212d1061d1a4',1.79823629576001310344e+09,NULL,'created',1.79823629576001310344e+09,0,NULL,0,0,0,NULL,NULL,NULL,0,0,0,0,0,0,0,0.0,0,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,'{"case":"created"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c5251da17f67f56','archive','default','job','1','held','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c5251da17f67f56',NULL,NULL,NULL,NULL,'live',NULL,1,'1:ef03f09a4b71bcc1bb63f97e82bedc8672c464a01e130061190833d3b30a2d28',1.7982362957621765136e+09,NULL,'held',NULL,1,NULL,0,0,0,1.7982362957621765136e+09,NULL,'switch',1,1,2,26,2,28000000,0,2.13762257999405846931e-01,0,0,0,NULL,0,'{"message":"someone switched off commands: an incident","switch":"commands","tenant":null}',NULL,NULL,'[["order","held","1"]]','{"amount":"250.00"}',NULL,'{"case":"held"}');
INSERT INTO "handrail_runs" VALUES('run_1a2af3c53339ef357ec5c','archive','default','job','1','running','lee','production','{"model_calls":8,"tool_calls":100,"tokens":120000,"retries":10,"working_time":"PT15M","depth":3,"step_turns":3,"step_timeout":"PT45S"}','run_1a2af3c53339ef357ec5c',NULL,NULL,NULL,NULL,'live',NULL,1,'1:8a94358a5c3dbc172b3b06a2fedb7bb362c4bbb85816063e5d449a4785180452',1.79823629598839211467e+09,NULL,'running',1.79823631098839211458e+09,1,'a worker that died',0,0,0,1.79823629598839211467e+09,NULL,NULL,0,1,2,26,2,28000000,0,6.64386300013575237244e-03,0,0,0,NULL,0,NULL,NULL,NULL,'[["order","running","1"]]','{"amount":"250.00"}',NULL,'{"case":"running"}');
CREATE TABLE handrail_schedules (
	app TEXT NOT NULL, 
	flow TEXT NOT NULL, 
	line TEXT NOT NULL, 
	seen_until DOUBLE NOT NULL, 
	last_tick DOUBLE, 
	last_run_id TEXT, 
	PRIMARY KEY (app, flow)
);
CREATE TABLE handrail_sessions (
	hash TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (hash)
);
CREATE TABLE handrail_shadows (
	run_id TEXT NOT NULL, 
	app TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	taken_at DOUBLE, 
	outcome TEXT, 
	PRIMARY KEY (run_id)
);
CREATE TABLE handrail_slots (
	owner TEXT NOT NULL, 
	dependency TEXT NOT NULL, 
	app TEXT NOT NULL, 
	run_id TEXT, 
	PRIMARY KEY (owner, dependency)
);
CREATE TABLE handrail_spending (
	scope TEXT NOT NULL, 
	tokens BIGINT DEFAULT 0 NOT NULL, 
	cost BIGINT DEFAULT 0 NOT NULL, 
	PRIMARY KEY (scope)
);
CREATE TABLE handrail_steps (
	id INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	step TEXT NOT NULL, 
	part TEXT NOT NULL, 
	turn INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	name TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	error TEXT, 
	started_at DOUBLE NOT NULL, 
	seconds DOUBLE NOT NULL, 
	inherited BOOLEAN DEFAULT 0 NOT NULL, 
	model_calls BIGINT DEFAULT 0 NOT NULL, 
	tool_calls BIGINT DEFAULT 0 NOT NULL, 
	input_tokens BIGINT DEFAULT 0 NOT NULL, 
	output_tokens BIGINT DEFAULT 0 NOT NULL, 
	cost BIGINT DEFAULT 0 NOT NULL, 
	retries BIGINT DEFAULT 0 NOT NULL, 
	detail TEXT, 
	arguments TEXT, 
	result TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "handrail_steps" VALUES(1,'run_1a2af3c512a250b13b6ed','0.0/order#0','outcome',0,'read','order','1:d4e14eaa0a6634af03106d6f52d3d50bf2bc02aa00337c0f266ac962069bea58',NULL,1.79823629547725558283e+09,1.59977000021171988919e-03,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"completed"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(2,'run_1a2af3c512a250b13b6ed','0.1/order#0','outcome',0,'read','order','1:d4e14eaa0a6634af03106d6f52d3d50bf2bc02aa00337c0f266ac962069bea58',NULL,1.79823629548330473897e+09,2.7477999992697732523e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"completed"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(3,'run_1a2af3c512a250b13b6ed','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.79823629550851726531e+09,7.68899400009104283526e-03,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(4,'run_1a2af3c512a250b13b6ed','refund#0','begun',0,'command','refund','1:ae924c0e97f9addc0780817245c306861359b8c469943c535c11733ae32a2b67',NULL,1.79823629552709746363e+09,0.0,0,0,1,0,0,0,0,'{"policy":"e71e1afb28bc","command":"cmd_1a2af3c5169b010274d0a"}','{"case":"completed","order":{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}}',NULL);
INSERT INTO "handrail_steps" VALUES(5,'run_1a2af3c512a250b13b6ed','refund#0','outcome',1,'command','refund','1:ae924c0e97f9addc0780817245c306861359b8c469943c535c11733ae32a2b67',NULL,1.79823629552709746363e+09,2.73647308349609375e-02,0,0,0,0,0,0,0,'{"command":"cmd_1a2af3c5169b010274d0a","policy":"e71e1afb28bc"}','{"case":"completed","order":{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}}','"re_completed"');
INSERT INTO "handrail_steps" VALUES(6,'run_1a2af3c51951fd608c79c','0.0/order#0','outcome',0,'read','order','1:46873a6f60531ab840210826b72955b4472f85e21080d5c0cfb7fa847b03ecef',NULL,1.7982362955754818916e+09,2.24194000111310742795e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"failed"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(7,'run_1a2af3c51951fd608c79c','0.1/order#0','outcome',0,'read','order','1:46873a6f60531ab840210826b72955b4472f85e21080d5c0cfb7fa847b03ecef',NULL,1.79823629557641339301e+09,1.99877000341075472533e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"failed"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(8,'run_1a2af3c51951fd608c79c','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.79823629558149027823e+09,6.91053999616997316479e-04,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(9,'run_1a2af3c51a4977f34fe5f','0.0/order#0','outcome',0,'read','order','1:ddfd9d8416a00005519fbffdacc22822c78bc47083697dff14e52592a8c6e20b',NULL,1.79823629559048080443e+09,2.93425999188912101089e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"input_required"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(10,'run_1a2af3c51a4977f34fe5f','0.1/order#0','outcome',0,'read','order','1:ddfd9d8416a00005519fbffdacc22822c78bc47083697dff14e52592a8c6e20b',NULL,1798236295.591,2.03393999981926754117e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"input_required"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(11,'run_1a2af3c51a4977f34fe5f','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1798236295.59567,6.16993999756232369691e-04,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(12,'run_1a2af3c51a4977f34fe5f','note#0','begun',0,'input','note','1:74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b',NULL,1.79823629559839081766e+09,4.19139862060546875e-04,0,0,0,0,0,0,0,NULL,'{"question":"Anything to add?"}','{"type":"string"}');
INSERT INTO "handrail_steps" VALUES(13,'run_1a2af3c51bdf037998de4','0.0/order#0','outcome',0,'read','order','1:38bb3531f88327ab5c0987fa1fc8e6291b58b31e827539447e6e5d3c03c74e97',NULL,1.79823629561536335944e+09,2.57644000157597474753e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"approval_required"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(14,'run_1a2af3c51bdf037998de4','0.1/order#0','outcome',0,'read','order','1:38bb3531f88327ab5c0987fa1fc8e6291b58b31e827539447e6e5d3c03c74e97',NULL,1.79823629561573934557e+09,1.02616999356541782617e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"approval_required"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(15,'run_1a2af3c51bdf037998de4','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.79823629561976838114e+09,5.65832000575028359889e-04,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(16,'run_1a2af3c51bdf037998de4','refund#0','begun',0,'command','refund','1:80c72c9f5022c1be3629d3c44922dbea7e04aa39b087409e73aaa42f9bc3783c',NULL,1.7982362956223421097e+09,0.0,0,0,1,0,0,0,0,'{"policy":"e71e1afb28bc","command":"cmd_1a2af3c51c7ca941d40b7"}','{"case":"approval_required","order":{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}}',NULL);
INSERT INTO "handrail_steps" VALUES(17,'run_1a2af3c51d4d20c862388','0.0/order#0','outcome',0,'read','order','1:4a9a2fb1fcf267b51745effa4439c2d82ba31ce8a425c89dddf1dbd5ae3c1131',NULL,1.79823629563819217683e+09,3.10499999613966792821e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"waiting"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(18,'run_1a2af3c51d4d20c862388','0.1/order#0','outcome',0,'read','order','1:4a9a2fb1fcf267b51745effa4439c2d82ba31ce8a425c89dddf1dbd5ae3c1131',NULL,1.79823629563863754271e+09,1.17405000310100149363e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"waiting"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(19,'run_1a2af3c51d4d20c862388','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.79823629564300537103e+09,0.000479281000480114,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(20,'run_1a2af3c51d4d20c862388','sleep#0','begun',0,'sleep','sleep','',NULL,1.79823629564530920984e+09,7.2479248046875e-05,0,0,0,0,0,0,0,NULL,'{"seconds":3600.0}','1798239895.645352');
INSERT INTO "handrail_steps" VALUES(21,'run_1a2af3c51e38b877847d2','0.0/order#0','outcome',0,'read','order','1:b6b00b850463e4a0ac722b5b3a4475da5f78c9453154aa7c9225b5ecf36d098b',NULL,1798236295.65394,3.4772700018947944045e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"delegating"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(22,'run_1a2af3c51e38b877847d2','0.1/order#0','outcome',0,'read','order','1:b6b00b850463e4a0ac722b5b3a4475da5f78c9453154aa7c9225b5ecf36d098b',NULL,1.79823629565489482877e+09,2.08949999432661570608e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"delegating"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(23,'run_1a2af3c51e38b877847d2','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.79823629566119790081e+09,5.3132800076127750799e-04,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(24,'run_1a2af3c51e38b877847d2','child#0','begun',0,'child','child','1:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a',NULL,1.79823629566447210307e+09,0.0,0,0,0,0,0,0,0,'{"child":"run_1a2af3c51f1e5028f52d4"}','{}',NULL);
INSERT INTO "handrail_steps" VALUES(25,'run_1a2af3c51f1e5028f52d4','note#0','begun',0,'input','note','1:74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b',NULL,1.7982362956767437458e+09,7.82012939453125e-05,0,0,0,0,0,0,0,NULL,'{"question":"Anything to add?"}','{"type":"string"}');
INSERT INTO "handrail_steps" VALUES(26,'run_1a2af3c5207a2c1c98502','0.0/order#0','outcome',0,'read','order','1:5288b1e2f92f92d32e92e70eb19ea19c248b236c37885a08d1c19094f15c66a8',NULL,1.79823629568960833549e+09,0.000263686999460333,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"budget_exceeded"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(27,'run_1a2af3c5207a2c1c98502','0.1/order#0','outcome',0,'read','order','1:5288b1e2f92f92d32e92e70eb19ea19c248b236c37885a08d1c19094f15c66a8',NULL,1.79823629569057416915e+09,2.39006999436242040246e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"budget_exceeded"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(28,'run_1a2af3c5207a2c1c98502','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.79823629569641470909e+09,5.64537999707681592553e-04,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(29,'run_1a2af3c5216e2bf5a4a37','0.0/order#0','outcome',0,'read','order','1:547e7b1795cc0ee2c6a78e1c1fa250b0852bfec79199b0bbc22670ec5572fbcb',NULL,1.79823629570457220079e+09,2.50117000177851878106e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"reconciliation_required"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(30,'run_1a2af3c5216e2bf5a4a37','0.1/order#0','outcome',0,'read','order','1:547e7b1795cc0ee2c6a78e1c1fa250b0852bfec79199b0bbc22670ec5572fbcb',NULL,1.7982362957053949833e+09,2.08345999453740660101e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"reconciliation_required"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(31,'run_1a2af3c5216e2bf5a4a37','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.79823629571112322813e+09,5.19659000019601080566e-04,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(32,'run_1a2af3c5216e2bf5a4a37','refund#0','begun',0,'command','refund','1:85383b848ce3d8fb4e746512958726fc7a4bb7751f5fd56a1dee1c8fd2f0eb78',NULL,1.79823629571362113947e+09,0.0,0,0,1,0,0,0,0,'{"policy":"e71e1afb28bc","command":"cmd_1a2af3c52223fa8fef55b"}','{"case":"reconciliation_required","order":{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}}',NULL);
INSERT INTO "handrail_steps" VALUES(33,'run_1a2af3c5251da17f67f56','0.0/order#0','outcome',0,'read','order','1:ef03f09a4b71bcc1bb63f97e82bedc8672c464a01e130061190833d3b30a2d28',NULL,1.79823629576383185388e+09,2.57687999692279845476e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"held"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(34,'run_1a2af3c5251da17f67f56','0.1/order#0','outcome',0,'read','order','1:ef03f09a4b71bcc1bb63f97e82bedc8672c464a01e130061190833d3b30a2d28',NULL,1.79823629576424527166e+09,1.7031599963956978172e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"held"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(35,'run_1a2af3c5251da17f67f56','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.79823629576866769793e+09,4.70407000648265238851e-04,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
INSERT INTO "handrail_steps" VALUES(36,'run_1a2af3c53339ef357ec5c','0.0/order#0','outcome',0,'read','order','1:8a94358a5c3dbc172b3b06a2fedb7bb362c4bbb85816063e5d449a4785180452',NULL,1.79823629599011874198e+09,2.55669999205565545707e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"running"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(37,'run_1a2af3c53339ef357ec5c','0.1/order#0','outcome',0,'read','order','1:8a94358a5c3dbc172b3b06a2fedb7bb362c4bbb85816063e5d449a4785180452',NULL,1.79823629599053144449e+09,1.40054999974381644278e-04,0,0,1,0,0,0,0,'{"policy":"f49e5b8396f2"}','{"case":"running"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}');
INSERT INTO "handrail_steps" VALUES(38,'run_1a2af3c53339ef357ec5c','label#0','outcome',0,'model','label','1:54fed4733c92a60d9ac08a7586052664f8b14a22f4c566f32972280954b56e72',NULL,1.7982362959951856136e+09,4.41994000539125408977e-04,0,1,0,26,2,28000000,0,'{"model":"scripted:scripted"}','{"amount":"250.00","day":"2026-01-02","at":"2026-01-02T00:00:00Z","tags":["a","ü"],"scan":"AP8="}','"late"');
CREATE TABLE handrail_switches (
	target TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	actor TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	since DOUBLE NOT NULL, 
	drain BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (target, tenant)
);
INSERT INTO "handrail_switches" VALUES('commands','','someone','an incident',1.79823629577330136304e+09,0);
CREATE TABLE handrail_tenants (
	tenant TEXT NOT NULL, 
	concurrency INTEGER, 
	queue INTEGER, 
	PRIMARY KEY (tenant)
);
CREATE TABLE handrail_tokens (
	id TEXT NOT NULL, 
	hash TEXT NOT NULL, 
	tenant TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	name TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE, 
	revoked_at DOUBLE, 
	PRIMARY KEY (id)
);
CREATE TABLE handrail_users (
	tenant TEXT NOT NULL, 
	name TEXT NOT NULL, 
	roles TEXT NOT NULL, 
	notify TEXT NOT NULL, 
	removed BOOLEAN DEFAULT 0 NOT NULL, 
	changed_at DOUBLE NOT NULL, 
	PRIMARY KEY (tenant, name)
);
INSERT INTO "handrail_users" VALUES('default','dana','["finance"]','[]',0,1.7982362954621279239e+09);
CREATE TABLE handrail_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT handrail_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "handrail_version" VALUES('1');
CREATE TABLE handrail_workers (
	id TEXT NOT NULL, 
	app TEXT NOT NULL, 
	alive_until DOUBLE NOT NULL, 
	capacity INTEGER NOT NULL, 
	busy INTEGER NOT NULL, 
	PRIMARY KEY (id)
);
CREATE UNIQUE INDEX handrail_audit_chain ON handrail_audit (tenant, seq) WHERE seq IS NOT NULL;
CREATE INDEX handrail_audit_denials ON handrail_audit (at) WHERE action IN ('read.denied', 'command.denied');
CREATE INDEX handrail_audit_run ON handrail_audit (run_id) WHERE run_id IS NOT NULL;
CREATE INDEX handrail_audit_unsealed ON handrail_audit (id) WHERE seq IS NULL;
CREATE INDEX handrail_callers_run ON handrail_callers (run_id);
CREATE INDEX handrail_commands_contradicted ON handrail_commands (tenant) WHERE contradicted;
CREATE INDEX handrail_commands_due ON handrail_commands (app, tenant, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX handrail_commands_expiry ON handrail_commands (status, expires_at);
CREATE UNIQUE INDEX handrail_commands_key ON handrail_commands (live_key) WHERE live_key IS NOT NULL;
CREATE INDEX handrail_commands_run ON handrail_commands (run_id);
CREATE INDEX handrail_commands_status ON handrail_commands (status, created_at);
CREATE INDEX handrail_deliveries_due ON handrail_deliveries (app, due_at);
CREATE INDEX handrail_deliveries_lane ON handrail_deliveries (app, destination, due_at);
CREATE INDEX handrail_evaluations_app ON handrail_evaluations (app, created_at);
CREATE INDEX handrail_holds_run ON handrail_holds (run_id);
CREATE INDEX handrail_holds_scope ON handrail_holds (scope);
CREATE INDEX handrail_outbox_waiting ON handrail_outbox (app, users_told, created_at);
CREATE INDEX handrail_pruned_chain ON handrail_pruned (chain);
CREATE INDEX handrail_pruned_key ON handrail_pruned (app, tenant, "key") WHERE key IS NOT NULL;
CREATE INDEX handrail_runs_created ON handrail_runs (created_at);
CREATE INDEX handrail_runs_due ON handrail_runs (app, tenant, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX handrail_runs_family ON handrail_runs (root_id) WHERE root_id IS NOT NULL;
CREATE UNIQUE INDEX handrail_runs_key ON handrail_runs (app, tenant, "key") WHERE key IS NOT NULL;
CREATE INDEX handrail_runs_queued ON handrail_runs (tenant, status) WHERE status = 'created';
CREATE INDEX handrail_runs_status ON handrail_runs (status, created_at);
CREATE INDEX handrail_runs_tenant ON handrail_runs (tenant, created_at);
CREATE INDEX handrail_runs_watching ON handrail_runs (id) WHERE watches_controls;
CREATE INDEX handrail_shadows_waiting ON handrail_shadows (app, run_id) WHERE taken_at IS NULL;
CREATE UNIQUE INDEX handrail_steps_identity ON handrail_steps (run_id, step, turn);
CREATE INDEX handrail_steps_stopped ON handrail_steps (run_id) WHERE error = 'StepStopped';
CREATE UNIQUE INDEX handrail_tokens_hash ON handrail_tokens (hash);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('handrail_audit',23);
COMMIT;
