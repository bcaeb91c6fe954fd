-- A SQLite destination as commit 52eb10b left it: a mass with a rejected row, and an incremental with one chunk done.
BEGIN TRANSACTION;
CREATE TABLE orders (id integer PRIMARY KEY, status varchar(4));
INSERT INTO "orders" VALUES(1,'open');
INSERT INTO "orders" VALUES(3,'open');
INSERT INTO "orders" VALUES(4,'done');
CREATE TABLE tablesync_claims (
	destination VARCHAR(400) NOT NULL, 
	run_id VARCHAR(200) NOT NULL, 
	PRIMARY KEY (destination)
);
INSERT INTO "tablesync_claims" VALUES('orders','9c08fc21-2a55-4732-b571-c2449d0ba7f6');
CREATE TABLE tablesync_heartbeats (
	run_id VARCHAR(200) NOT NULL, 
	number INTEGER NOT NULL, 
	attempt BIGINT NOT NULL, 
	expires_at DATETIME NOT NULL, 
	rows_read BIGINT NOT NULL, 
	PRIMARY KEY (run_id, number)
);
INSERT INTO "tablesync_heartbeats" VALUES('9c08fc21-2a55-4732-b571-c2449d0ba7f6',-100,0,'2026-12-26 09:55:40.569947',0);
CREATE TABLE tablesync_jobs (
	run_id VARCHAR(200) NOT NULL, 
	number INTEGER NOT NULL, 
	status VARCHAR(20) NOT NULL, 
	key_range TEXT, 
	attempt BIGINT NOT NULL, 
	failures BIGINT NOT NULL, 
	due_at DATETIME, 
	sent_at DATETIME, 
	started_at DATETIME, 
	ended_at DATETIME, 
	worker VARCHAR(200), 
	rows_read BIGINT NOT NULL, 
	rows_staged BIGINT NOT NULL, 
	rows_rejected BIGINT NOT NULL, 
	error TEXT, 
	PRIMARY KEY (run_id, number)
);
INSERT INTO "tablesync_jobs" VALUES('5a42d466-f72e-4efc-bf03-7e5a8672a14c',0,'done',NULL,1,0,NULL,'2026-12-26 09:55:10.389007','2026-12-26 09:55:10.404839','2026-12-26 09:55:10.417095','vm:11351',0,0,0,NULL);
INSERT INTO "tablesync_jobs" VALUES('5a42d466-f72e-4efc-bf03-7e5a8672a14c',1,'done','{"column":"id","low":null,"high":3}',1,0,NULL,'2026-12-26 09:55:10.426516','2026-12-26 09:55:10.495265','2026-12-26 09:55:10.518536','vm:11351',2,1,1,NULL);
INSERT INTO "tablesync_jobs" VALUES('5a42d466-f72e-4efc-bf03-7e5a8672a14c',2,'done','{"column":"id","low":3,"high":null}',1,0,NULL,'2026-12-26 09:55:10.426516','2026-12-26 09:55:10.434901','2026-12-26 09:55:10.503229','vm:11351',2,2,0,NULL);
INSERT INTO "tablesync_jobs" VALUES('5a42d466-f72e-4efc-bf03-7e5a8672a14c',-1,'done',NULL,1,0,NULL,'2026-12-26 09:55:10.524142','2026-12-26 09:55:10.531076','2026-12-26 09:55:10.541962','vm:11351',0,0,0,NULL);
INSERT INTO "tablesync_jobs" VALUES('9c08fc21-2a55-4732-b571-c2449d0ba7f6',0,'done',NULL,1,0,NULL,'2026-12-26 09:55:10.575600','2026-12-26 09:55:10.584320','2026-12-26 09:55:10.595717','vm:11351',0,0,0,NULL);
INSERT INTO "tablesync_jobs" VALUES('9c08fc21-2a55-4732-b571-c2449d0ba7f6',1,'done','{"column":"id","low":null,"high":3}',1,0,NULL,'2026-12-26 09:55:10.602798','2026-12-26 09:55:10.609665','2026-12-26 09:55:10.617382','vm:11351',2,1,1,NULL);
INSERT INTO "tablesync_jobs" VALUES('9c08fc21-2a55-4732-b571-c2449d0ba7f6',2,'sent','{"column":"id","low":3,"high":null}',0,0,NULL,'2026-12-26 09:55:10.602798',NULL,NULL,NULL,0,0,0,NULL);
CREATE TABLE tablesync_pipelines (
	pipeline VARCHAR(200) NOT NULL, 
	destination VARCHAR(400), 
	mark DATETIME, 
	mass_at DATETIME, 
	paused BOOLEAN NOT NULL, 
	PRIMARY KEY (pipeline)
);
INSERT INTO "tablesync_pipelines" VALUES('Orders','orders','2026-12-26 09:55:10.409497','2026-12-26 09:55:10.409497',0);
CREATE TABLE tablesync_rejects (
	id VARCHAR(32) NOT NULL, 
	pipeline VARCHAR(200) NOT NULL, 
	run_id VARCHAR(200) NOT NULL, 
	is_open BOOLEAN NOT NULL, 
	rejected_at DATETIME NOT NULL, 
	column_name TEXT, 
	reason TEXT NOT NULL, 
	row_key TEXT, 
	source_row BLOB NOT NULL, 
	digest VARCHAR(64) NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "tablesync_rejects" VALUES('1f596470796e44ed8a7283ae418931bf','Orders','5a42d466-f72e-4efc-bf03-7e5a8672a14c',1,'2026-12-26 09:55:10.516825','status','column "status" holds ''too long'', which is longer than 4 characters; cache.orders.status is varchar(4)','{"id":2}',X'FFFFFFFFA80000001000000000000A000C000600050008000A000000000104000C00000008000800000004000800000004000000020000004400000004000000D4FFFFFF00000105100000001C00000004000000000000000600000073746174757300000400040004000000100014000800060007000C00000010001000000000000102100000001C0000000400000000000000020000006964000008000C0008000700080000000000000140000000FFFFFFFFC800000014000000000000000C0016000600050008000C000C0000000003040018000000180000000000000000000A0018000C00040008000A0000006C000000100000000100000000000000000000000500000000000000000000000000000000000000000000000000000008000000000000000800000000000000000000000000000008000000000000000800000000000000100000000000000008000000000000000000000002000000010000000000000000000000000000000100000000000000000000000000000002000000000000000000000008000000746F6F206C6F6E67FFFFFFFF00000000','2ff5652d20dd80a19deed6e78d8bc50188067aa998cb5142f92ae918ce4d4792');
INSERT INTO "tablesync_rejects" VALUES('f43d756669cc4e64a4a2ecce18d7ed25','Orders','9c08fc21-2a55-4732-b571-c2449d0ba7f6',0,'2026-12-26 09:55:10.616044','status','column "status" holds ''too long'', which is longer than 4 characters; cache.orders.status is varchar(4)','{"id":2}',X'FFFFFFFFA80000001000000000000A000C000600050008000A000000000104000C00000008000800000004000800000004000000020000004400000004000000D4FFFFFF00000105100000001C00000004000000000000000600000073746174757300000400040004000000100014000800060007000C00000010001000000000000102100000001C0000000400000000000000020000006964000008000C0008000700080000000000000140000000FFFFFFFFC800000014000000000000000C0016000600050008000C000C0000000003040018000000180000000000000000000A0018000C00040008000A0000006C000000100000000100000000000000000000000500000000000000000000000000000000000000000000000000000008000000000000000800000000000000000000000000000008000000000000000800000000000000100000000000000008000000000000000000000002000000010000000000000000000000000000000100000000000000000000000000000002000000000000000000000008000000746F6F206C6F6E67FFFFFFFF00000000','2ff5652d20dd80a19deed6e78d8bc50188067aa998cb5142f92ae918ce4d4792');
CREATE TABLE tablesync_runs (
	id VARCHAR(200) NOT NULL, 
	pipeline VARCHAR(200) NOT NULL, 
	destination VARCHAR(400) NOT NULL, 
	mode VARCHAR(20) NOT NULL, 
	cause VARCHAR(20) NOT NULL, 
	schedule VARCHAR(200), 
	status VARCHAR(20) NOT NULL, 
	stage VARCHAR(20) NOT NULL, 
	is_local BOOLEAN NOT NULL, 
	request TEXT NOT NULL, 
	"plan" TEXT, 
	staging_schema VARCHAR(200), 
	staging_table VARCHAR(200), 
	started_at DATETIME NOT NULL, 
	published_at DATETIME, 
	ended_at DATETIME, 
	chunks BIGINT NOT NULL, 
	chunks_done BIGINT NOT NULL, 
	rows_read BIGINT NOT NULL, 
	rows_staged BIGINT NOT NULL, 
	rows_rejected BIGINT NOT NULL, 
	rows_inserted BIGINT NOT NULL, 
	rows_updated BIGINT NOT NULL, 
	rows_deleted BIGINT NOT NULL, 
	steps TEXT, 
	error TEXT, findings TEXT, recoveries TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "tablesync_runs" VALUES('5a42d466-f72e-4efc-bf03-7e5a8672a14c','Orders','orders','mass','manual',NULL,'succeeded','published',1,'{"request":{"table":"Orders","mode":"mass","min_date":null,"max_date":null,"params":{},"force":false,"cause":"manual","schedule":null,"waits":false,"after":[],"retry_of":null},"pipeline":{"source":{"query":"SELECT * FROM orders","connection":"erp"},"destination":{"matchColumns":["id"],"table":"orders","connection":"cache"},"syncModes":{"mass":{"prePurge":true},"incremental":{},"deletes":{}},"chunking":{"rows":2},"dependsOn":[],"maxRejected":1}}','{"scope":{"planned_at":{"$datetime":"2026-12-26T09:55:10.409497+00:00"},"zone":"UTC","window":{"start":null,"end":null},"values":{},"moves_mark":true,"snapshot":null},"source_columns":[{"name":"id","type":{"kind":"integer","size":64,"scale":0,"engine":"sqlite","native":"INTEGER","rounds_text":false,"restriction":""},"nullable":false,"origin":"id"},{"name":"status","type":{"kind":"text","size":null,"scale":0,"engine":"sqlite","native":"TEXT","rounds_text":false,"restriction":""},"nullable":true,"origin":"status"}],"fit":{"table":{"schema":null,"name":"orders"},"placements":[{"source":"id","column":{"name":"id","type":{"kind":"integer","size":64,"scale":0,"engine":"sqlite","native":"INTEGER","rounds_text":false,"restriction":""},"nullable":false,"origin":null,"has_default":false,"identity":true,"generated":false,"collation":null},"verbatim":null},{"source":"status","column":{"name":"status","type":{"kind":"text","size":4,"scale":0,"engine":"sqlite","native":"varchar(4)","rounds_text":false,"restriction":""},"nullable":true,"origin":null,"has_default":false,"identity":false,"generated":false,"collation":null},"verbatim":null}],"key":["id"],"newest_by":[],"inserted":["id","status"],"updated":[],"new_columns":[],"creates":false,"checks":[]},"method":"replace in place","method_reason":"SQLite''s readers keep the old rows until the commit","replayed":[],"key_reads":[],"extras_in_doubt":null}',NULL,NULL,'2026-12-26 09:55:10.365366','2026-12-26 09:55:10.543458','2026-12-26 09:55:10.546382',2,2,4,3,1,3,0,0,'[["plan",0,0.004046598000059021],["DbQuery:Orders",4,0.01026539399936155],["convert",4,0.003063376998397871],["stage",3,0.0008437699998466996],["check",3,0.004535383999609621],["publish",3,0.0009251519986719359]]',NULL,NULL,NULL);
INSERT INTO "tablesync_runs" VALUES('9c08fc21-2a55-4732-b571-c2449d0ba7f6','Orders','orders','incremental','manual',NULL,'running','loading',1,'{"request":{"table":"Orders","mode":"incremental","min_date":null,"max_date":null,"params":{},"force":false,"cause":"manual","schedule":null,"waits":false,"after":[],"retry_of":null},"pipeline":{"source":{"query":"SELECT * FROM orders","connection":"erp"},"destination":{"matchColumns":["id"],"table":"orders","connection":"cache"},"syncModes":{"mass":{"prePurge":true},"incremental":{},"deletes":{}},"chunking":{"rows":2},"dependsOn":[],"maxRejected":1}}','{"scope":{"planned_at":{"$datetime":"2026-12-26T09:55:10.588267+00:00"},"zone":"UTC","window":{"start":null,"end":null},"values":{},"moves_mark":true,"snapshot":null},"source_columns":[{"name":"id","type":{"kind":"integer","size":64,"scale":0,"engine":"sqlite","native":"INTEGER","rounds_text":false,"restriction":""},"nullable":false,"origin":"id"},{"name":"status","type":{"kind":"text","size":null,"scale":0,"engine":"sqlite","native":"TEXT","rounds_text":false,"restriction":""},"nullable":true,"origin":"status"}],"fit":{"table":{"schema":null,"name":"orders"},"placements":[{"source":"id","column":{"name":"id","type":{"kind":"integer","size":64,"scale":0,"engine":"sqlite","native":"INTEGER","rounds_text":false,"restriction":""},"nullable":false,"origin":null,"has_default":false,"identity":true,"generated":false,"collation":null},"verbatim":null},{"source":"status","column":{"name":"status","type":{"kind":"text","size":4,"scale":0,"engine":"sqlite","native":"varchar(4)","rounds_text":false,"restriction":""},"nullable":true,"origin":null,"has_default":false,"identity":false,"generated":false,"collation":null},"verbatim":null}],"key":["id"],"newest_by":[],"inserted":["id","status"],"updated":["status"],"new_columns":[],"creates":false,"checks":[]},"method":"merge","method_reason":"bulkMerge","replayed":[],"key_reads":[],"extras_in_doubt":null}',NULL,'tablesync_stage_09f855237718f8f9d071','2026-12-26 09:55:10.568502',NULL,NULL,2,1,2,1,1,0,0,0,'[["plan",0,0.0038834719998703804],["DbQuery:Orders",2,0.0013486050011124462],["convert",2,0.0006111450020398479],["stage",1,0.0002452199987601489]]',NULL,NULL,NULL);
CREATE TABLE tablesync_slots (
	pipeline VARCHAR(200) NOT NULL, 
	schedule VARCHAR(200) NOT NULL, 
	slot DATETIME NOT NULL, 
	PRIMARY KEY (pipeline, schedule)
);
CREATE TABLE "tablesync_stage_09f855237718f8f9d071" ("id" INTEGER NOT NULL, "status" varchar(4));
INSERT INTO "tablesync_stage_09f855237718f8f9d071" VALUES(1,'done');
CREATE TABLE tablesync_version (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "tablesync_version" VALUES(2);
CREATE INDEX tablesync_runs_by_pipeline ON tablesync_runs (pipeline, started_at);
CREATE INDEX tablesync_runs_by_status ON tablesync_runs (status, pipeline, started_at);
CREATE INDEX tablesync_runs_by_start ON tablesync_runs (started_at);
CREATE INDEX tablesync_runs_by_destination ON tablesync_runs (destination, published_at);
CREATE INDEX tablesync_runs_by_staging ON tablesync_runs (staging_table);
CREATE INDEX tablesync_jobs_by_status ON tablesync_jobs (run_id, status, number);
CREATE INDEX tablesync_rejects_by_pipeline ON tablesync_rejects (pipeline, is_open);
CREATE INDEX tablesync_rejects_by_run ON tablesync_rejects (run_id);
CREATE INDEX tablesync_runs_by_kind ON tablesync_runs (pipeline, mode, status, started_at);
COMMIT;
