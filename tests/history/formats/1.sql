-- A history of format 1, dumped from a simulated cluster. Never change it.
BEGIN TRANSACTION;
CREATE TABLE corral_account_totals (
	grain INTEGER NOT NULL,
	start BIGINT NOT NULL,
	subject BIGINT NOT NULL,
	figures TEXT NOT NULL,
	PRIMARY KEY (grain, start, subject)
)
 WITHOUT ROWID

;
INSERT INTO "corral_account_totals" VALUES(0,997200,-4614496007300644746,'{"used":{"cpu":120000.0,"pods":120.0},"bound":2,"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,997200,-831841655078150690,'{"used":{"cpu":40000.0,"gpu.corral.io/H100":320000.0,"nvidia.com/gpu":320.0,"pods":40.0},"lost":{"cpu":40000.0,"gpu.corral.io/H100":320000.0,"nvidia.com/gpu":320.0,"pods":40.0},"bound":1,"waited":0.0,"preempted":1}');
INSERT INTO "corral_account_totals" VALUES(0,997200,6476273236369629635,'{"used":{"cpu":1520000.0,"gpu.corral.io/H100":3040000.0,"nvidia.com/gpu":3040.0,"pods":1520.0},"bound":2,"waited":60.0,"longest_wait":30.0}');
INSERT INTO "corral_account_totals" VALUES(0,1000800,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1004400,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1008000,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1011600,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1015200,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1018800,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1022400,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1026000,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1029600,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1033200,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1123200,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1126800,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1130400,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1134000,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1137600,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1141200,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1144800,6476273236369629635,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(0,1148400,6476273236369629635,'{"used":{"cpu":3280000.0,"gpu.corral.io/H100":6560000.0,"nvidia.com/gpu":6560.0,"pods":3280.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(1,950400,-4614496007300644746,'{"used":{"cpu":120000.0,"pods":120.0},"bound":2,"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(1,950400,-831841655078150690,'{"used":{"cpu":40000.0,"gpu.corral.io/H100":320000.0,"nvidia.com/gpu":320.0,"pods":40.0},"lost":{"cpu":40000.0,"gpu.corral.io/H100":320000.0,"nvidia.com/gpu":320.0,"pods":40.0},"bound":1,"waited":0.0,"preempted":1}');
INSERT INTO "corral_account_totals" VALUES(1,950400,6476273236369629635,'{"used":{"cpu":73520000.0,"gpu.corral.io/H100":147040000.0,"nvidia.com/gpu":147040.0,"pods":73520.0},"bound":2,"waited":60.0,"longest_wait":30.0}');
INSERT INTO "corral_account_totals" VALUES(1,1123200,6476273236369629635,'{"used":{"cpu":53680000.0,"gpu.corral.io/H100":107360000.0,"nvidia.com/gpu":107360.0,"pods":53680.0},"waited":0.0}');
INSERT INTO "corral_account_totals" VALUES(2,1036800,6476273236369629635,'{"used":{"cpu":172800000.0,"gpu.corral.io/H100":345600000.0,"nvidia.com/gpu":345600.0,"pods":172800.0},"waited":0.0}');
CREATE TABLE corral_accounts (
	id INTEGER NOT NULL,
	namespace TEXT NOT NULL,
	queue TEXT NOT NULL,
	user_name TEXT NOT NULL,
	latest DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "corral_accounts" VALUES(-4614496007300644746,'team','root.a','cy',1200000.0);
INSERT INTO "corral_accounts" VALUES(-831841655078150690,'team','root.a','ada',1000110.0);
INSERT INTO "corral_accounts" VALUES(6476273236369629635,'team','root.b','bob',1200000.0);
CREATE TABLE corral_documents (
	id INTEGER NOT NULL,
	body TEXT NOT NULL,
	latest DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "corral_documents" VALUES(-8762750047032853300,'{"app":"web"}',1000010.0);
INSERT INTO "corral_documents" VALUES(-7646938400137400097,'{"constraints":{"node_rules":{"selector":{"requirements":[{"key":"host","operator":"In","values":["n1"]}]}}},"submission":{"application":"borrower","identity":{"user":"ada"},"priority_class":"low","queue":"root.a"}}',1000110.0);
INSERT INTO "corral_documents" VALUES(-2733384160052008848,'{}',1200000.0);
INSERT INTO "corral_documents" VALUES(-1236650101454788084,'{"constraints":{"anti_affinity":[{"pods":{"selector":{"requirements":[{"key":"app","operator":"In","values":["web"]}]},"namespaces":["team"],"namespace_selector":{"requirements":[{"key":"","operator":"In","values":[]}]}},"topology_key":"host"}]},"submission":{"application":"service","controller":"set","identity":{"user":"web"},"queue":"root.b","service":true}}',1000010.0);
INSERT INTO "corral_documents" VALUES(1817874231206062283,'{"submission":{"application":"pair","groups":[{"dialect":"PodGroup","name":"pair","uid":"","instance":"","role":"","size":null,"asked":null,"rank_labels":[],"flaw":""}],"identity":{"user":"cy"},"queue":"root.a"}}',1200000.0);
INSERT INTO "corral_documents" VALUES(2382390474644386891,'{"submission":{"application":"train","gang":{"groups":[{"name":"all","min_member":2,"request":{"cpu":1000,"nvidia.com/gpu":2,"pods":1},"labels":{},"constraints":{"node_rules":{"selector":{"requirements":[]},"affinity":null,"tolerations":[],"features":[]},"ports":[],"affinity":[],"anti_affinity":[],"spread":[],"preferences":null,"claims":[],"disks":[],"gpu_shares":[],"devices":[],"unsupported":null},"locality":null}]},"identity":{"user":"bob"},"queue":"root.b","task_group":"all"}}',1200000.0);
CREATE TABLE corral_format (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT corral_format_pkc PRIMARY KEY (version_num)
);
INSERT INTO "corral_format" VALUES('1');
CREATE TABLE corral_marks (
	name TEXT NOT NULL,
	value DOUBLE NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "corral_marks" VALUES('began',1000000.0);
INSERT INTO "corral_marks" VALUES('alive',1200000.0);
INSERT INTO "corral_marks" VALUES('horizon',0.0);
CREATE TABLE corral_objects (
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	since DOUBLE NOT NULL,
	until DOUBLE,
	body TEXT NOT NULL,
	PRIMARY KEY (kind, name, since)
);
INSERT INTO "corral_objects" VALUES('node','n1',1000000.0,NULL,'{"allocatable":{"cpu":16000,"memory":17179869184,"nvidia.com/gpu":8,"pods":110},"labels":{"host":"n1","nvidia.com/gpu.product":"H100"},"name":"n1"}');
INSERT INTO "corral_objects" VALUES('configuration','',1000000.0,NULL,'{"queues.yaml":"partitions:\n- name: default\n  queues:\n  - name: root\n    queues:\n    - name: a\n      properties: {}\n      resources:\n        guaranteed: {}\n        max: {}\n    - name: b\n      properties: {}\n      resources:\n        guaranteed:\n          nvidia.com/gpu: 8\n          vcore: 8\n        max: {}\n    submitacl: ''*''\n"}');
INSERT INTO "corral_objects" VALUES('namespace','team',1000000.0,NULL,'{"name":"team"}');
INSERT INTO "corral_objects" VALUES('priority class','low',1000000.0,NULL,'{"name":"low"}');
INSERT INTO "corral_objects" VALUES('group','PodGroup/team/pair',1000110.0,NULL,'{"min_member":2,"name":"pair","namespace":"team"}');
CREATE TABLE corral_owner_totals (
	subject BIGINT NOT NULL,
	grain INTEGER NOT NULL,
	start BIGINT NOT NULL,
	figures TEXT NOT NULL,
	PRIMARY KEY (subject, grain, start)
)
 WITHOUT ROWID

;
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,997200,'{"used":{"cpu":1520000.0,"gpu.corral.io/H100":3040000.0,"nvidia.com/gpu":3040.0,"pods":1520.0},"bound":2,"waited":60.0,"longest_wait":30.0}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1000800,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1004400,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1008000,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1011600,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1015200,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1018800,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1022400,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1026000,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1029600,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1033200,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1123200,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1126800,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1130400,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1134000,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1137600,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1141200,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1144800,'{"used":{"cpu":7200000.0,"gpu.corral.io/H100":14400000.0,"nvidia.com/gpu":14400.0,"pods":7200.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,0,1148400,'{"used":{"cpu":3280000.0,"gpu.corral.io/H100":6560000.0,"nvidia.com/gpu":6560.0,"pods":3280.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,1,950400,'{"used":{"cpu":73520000.0,"gpu.corral.io/H100":147040000.0,"nvidia.com/gpu":147040.0,"pods":73520.0},"bound":2,"waited":60.0,"longest_wait":30.0}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,1,1123200,'{"used":{"cpu":53680000.0,"gpu.corral.io/H100":107360000.0,"nvidia.com/gpu":107360.0,"pods":53680.0},"waited":0.0}');
INSERT INTO "corral_owner_totals" VALUES(-1920754110784842744,2,1036800,'{"used":{"cpu":172800000.0,"gpu.corral.io/H100":345600000.0,"nvidia.com/gpu":345600.0,"pods":172800.0}}');
INSERT INTO "corral_owner_totals" VALUES(-1919501558695961417,0,997200,'{"used":{"cpu":120000.0,"pods":120.0},"bound":2}');
INSERT INTO "corral_owner_totals" VALUES(-1919501558695961417,1,950400,'{"used":{"cpu":120000.0,"pods":120.0},"bound":2,"waited":0.0}');
INSERT INTO "corral_owner_totals" VALUES(-94249317969696376,0,997200,'{"used":{"cpu":40000.0,"gpu.corral.io/H100":320000.0,"nvidia.com/gpu":320.0,"pods":40.0},"lost":{"cpu":40000.0,"gpu.corral.io/H100":320000.0,"nvidia.com/gpu":320.0,"pods":40.0},"bound":1,"preempted":1}');
INSERT INTO "corral_owner_totals" VALUES(-94249317969696376,1,950400,'{"used":{"cpu":40000.0,"gpu.corral.io/H100":320000.0,"nvidia.com/gpu":320.0,"pods":40.0},"lost":{"cpu":40000.0,"gpu.corral.io/H100":320000.0,"nvidia.com/gpu":320.0,"pods":40.0},"bound":1,"waited":0.0,"preempted":1}');
CREATE TABLE corral_owners (
	id INTEGER NOT NULL,
	namespace TEXT NOT NULL,
	application TEXT NOT NULL,
	queue TEXT NOT NULL,
	user_name TEXT NOT NULL,
	run BIGINT,
	gpu DOUBLE NOT NULL,
	cpu DOUBLE NOT NULL,
	earliest DOUBLE NOT NULL,
	latest DOUBLE NOT NULL,
	summarised DOUBLE NOT NULL,
	open_pods INTEGER NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "corral_owners" VALUES(-1920754110784842744,'team','train','root.b','bob',-5756654513798898959,600000000.0,300000000.0,1000010.0,1150040.0,0.0,0);
INSERT INTO "corral_owners" VALUES(-1919501558695961417,'team','pair','root.a','cy',5477840132605303920,0.0,120000.0,1000110.0,1000170.0,0.0,0);
INSERT INTO "corral_owners" VALUES(-951905259200044753,'team','','','',NULL,0.0,0.0,1000000.0,1000000.0,0.0,1);
INSERT INTO "corral_owners" VALUES(-94249317969696376,'team','borrower','root.a','ada',-5571919995371144325,320000.0,40000.0,1000000.0,1000040.0,0.0,0);
INSERT INTO "corral_owners" VALUES(6678647103883558003,'team','service','root.b','web',5351070439311501966,0.0,0.0,1000000.0,1000000.0,0.0,1);
CREATE TABLE corral_pods (
	uid TEXT NOT NULL,
	owner BIGINT NOT NULL,
	serial BIGINT NOT NULL,
	run BIGINT,
	spec BIGINT,
	labels BIGINT,
	reach INTEGER NOT NULL,
	created DOUBLE NOT NULL,
	bound DOUBLE,
	started DOUBLE,
	finished DOUBLE,
	preempted DOUBLE,
	arrived DOUBLE,
	stayed DOUBLE,
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	request TEXT NOT NULL,
	charge TEXT NOT NULL,
	node TEXT NOT NULL,
	instance_type TEXT NOT NULL,
	reason TEXT NOT NULL,
	preempted_by TEXT NOT NULL,
	outcome TEXT,
	PRIMARY KEY (uid)
);
INSERT INTO "corral_pods" VALUES('uid-3',-951905259200044753,2,NULL,-2733384160052008848,-2733384160052008848,-1,1000000.0,1000000.0,1000000.0,NULL,NULL,1000000.0,NULL,'foreign','agent','{"cpu":1000,"pods":1}','{"cpu":1000,"pods":1}','n1','','','',NULL);
INSERT INTO "corral_pods" VALUES('uid-2',-94249317969696376,1,-5571919995371144325,-7646938400137400097,-2733384160052008848,3,1000000.0,1000000.0,1000000.0,1000040.0,1000040.0,1000000.0,40.0,'pod','borrower','{"cpu":1000,"nvidia.com/gpu":8,"pods":1}','{"cpu":1000,"gpu.corral.io/H100":8000,"nvidia.com/gpu":8,"pods":1}','n1','','Preempted by the gang of application train with team/train-0, whose queue root.b is under its guarantee','team/train-0','preempted');
INSERT INTO "corral_pods" VALUES('uid-1',6678647103883558003,0,5351070439311501966,-1236650101454788084,-8762750047032853300,-1,1000000.0,1000000.0,1000000.0,NULL,NULL,1000000.0,NULL,'pod','service','{"cpu":1000,"pods":1}','{"cpu":1000,"pods":1}','n1','','','',NULL);
INSERT INTO "corral_pods" VALUES('uid-4',-1920754110784842744,3,-5756654513798898959,2382390474644386891,-2733384160052008848,9,1000010.0,1000040.0,1000040.0,1150040.0,NULL,1000010.0,150000.0,'pod','train-0','{"cpu":1000,"nvidia.com/gpu":2,"pods":1}','{"cpu":1000,"gpu.corral.io/H100":2000,"nvidia.com/gpu":2,"pods":1}','n1','','','','succeeded');
INSERT INTO "corral_pods" VALUES('uid-5',-1920754110784842744,4,-5756654513798898959,2382390474644386891,-2733384160052008848,9,1000010.0,1000040.0,1000040.0,1150040.0,NULL,1000010.0,150000.0,'pod','train-1','{"cpu":1000,"nvidia.com/gpu":2,"pods":1}','{"cpu":1000,"gpu.corral.io/H100":2000,"nvidia.com/gpu":2,"pods":1}','n1','','','','succeeded');
INSERT INTO "corral_pods" VALUES('uid-6',-1919501558695961417,5,5477840132605303920,1817874231206062283,-2733384160052008848,3,1000110.0,1000110.0,1000110.0,1000170.0,NULL,1000110.0,60.0,'pod','pair-0','{"cpu":1000,"pods":1}','{"cpu":1000,"pods":1}','n1','','','','succeeded');
INSERT INTO "corral_pods" VALUES('uid-7',-1919501558695961417,6,5477840132605303920,1817874231206062283,-2733384160052008848,3,1000110.0,1000110.0,1000110.0,1000170.0,NULL,1000110.0,60.0,'pod','pair-1','{"cpu":1000,"pods":1}','{"cpu":1000,"pods":1}','n1','','','','succeeded');
CREATE TABLE corral_runs (
	id INTEGER NOT NULL,
	owner BIGINT NOT NULL,
	submitted DOUBLE NOT NULL,
	latest DOUBLE NOT NULL,
	started DOUBLE,
	open_pods INTEGER NOT NULL,
	outcomes TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "corral_runs" VALUES(-5756654513798898959,-1920754110784842744,1000010.0,1150040.0,1000040.0,0,'{"succeeded":2}');
INSERT INTO "corral_runs" VALUES(-5571919995371144325,-94249317969696376,1000000.0,1000040.0,1000000.0,0,'{"preempted":1}');
INSERT INTO "corral_runs" VALUES(5351070439311501966,6678647103883558003,1000000.0,1000000.0,1000000.0,1,'{}');
INSERT INTO "corral_runs" VALUES(5477840132605303920,-1919501558695961417,1000110.0,1000170.0,1000110.0,0,'{"succeeded":2}');
CREATE INDEX corral_documents_by_latest ON corral_documents (latest);
CREATE INDEX corral_objects_by_until ON corral_objects (until);
CREATE INDEX corral_owners_by_earliest ON corral_owners (earliest);
CREATE INDEX corral_owners_by_use ON corral_owners (gpu, cpu, latest, earliest);
CREATE INDEX corral_pods_by_run ON corral_pods (run, finished);
CREATE INDEX corral_pods_by_end ON corral_pods (reach, finished);
CREATE INDEX corral_runs_by_latest ON corral_runs (latest);
COMMIT;
