"""Makes market.db as an older system has left it, and puts four files into the inbox. All values are invented."""

import sqlite3
from contextlib import closing
from pathlib import Path

TABLES = """
CREATE TABLE A_LOAD_HISTORY (A_ETL_LOAD_SET_KEY bigint PRIMARY KEY, WORKFLOW_NAME varchar(255), LOAD_START timestamp);
CREATE TABLE ALLOTMENT_TEMPLATE (
    TENDER varchar(8) NOT NULL, TENDER_DATE date NOT NULL, BIDDERS integer, ALLOTTED numeric(15,2), RATE numeric(7,5)
);
CREATE TABLE AGGREGATED_ALLOTMENT (
    A_ETL_LOAD_SET_KEY_FK bigint, RATE numeric(7,5), ALLOTTED numeric(15,2), BIDDERS integer, TENDER_DATE date,
    TENDER varchar(8), RUN_ID varchar(200)
);
INSERT INTO A_LOAD_HISTORY VALUES
    (1, 'wf_allotment', '2024-01-03 06:00:00'), (2, 'wf_allotment', '2024-01-31 23:59:59'),
    (3, 'wf_allotment', '2024-02-07 06:00:00');
INSERT INTO AGGREGATED_ALLOTMENT VALUES
    (1, 0.04500, 8312000000.00, 41, '2024-01-02', '00240001', NULL),
    (2, 0.04071, 4790500000.50, 38, '2024-01-30', '00240005', NULL),
    (3, 0.04500, 4655250000.25, NULL, '2024-02-06', '00240006', NULL);
"""
JANUARY = """TENDER,TENDER_DATE,BIDDERS,ALLOTTED,RATE
00260001,2026-01-06,52,11250000000.00,0.02150
00260002,2026-01-13,49,9875000000.75,0.02150
"""
INBOX = {
    "allotments_202601.csv": JANUARY,
    "allotments_202601_again.csv": JANUARY,
    "allotments_202602.csv": "TENDER,TENDER_DATE,BIDDERS,ALLOTTED,RATE\n00260005,2026-02-03,many,1.00,0.02\n",
    # As a German spreadsheet saves it.
    "allotments_202603.csv": "\ufeffAllotments in March;;;;\r\n;;;;\r\nTender;Tender Date;Bidders;Allotted;Rate\r\n"
    "00260009;03.03.2026;47;10.400.000.000,10;0,019\r\n",
}

here = Path(__file__).parent
with closing(sqlite3.connect(here / "market.db")) as market:
    market.executescript(TABLES)
(here / "inbox").mkdir(exist_ok=True)
for name, text in INBOX.items():
    (here / "inbox" / name).write_bytes(text.encode())
