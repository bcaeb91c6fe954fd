"""The empty Sybase ASE database at TABLESYNC_TEST_SYBASE_URL. Creating one needs a device, so the tests do not."""

import re
from typing import ClassVar

from sqlalchemy.engine import make_url

from pipelines.engines.sybase.engine import options_for
from tests.support.odbc import Borrowed


class Server:
    def __init__(self, url):
        self._url = url

    def new_database(self, folder):
        return Ase(self._url)

    def stop(self):
        """The server is the user's."""


class Ase(Borrowed):
    engine = "sybase"
    type_names: ClassVar = {
        "text": "univarchar(200)",
        "timestamp(0)": "datetime",
        "timestamp": "bigdatetime",
        "time": "bigtime",
        "boolean": "bit",
        "bytea": "image",
    }

    def __init__(self, url):
        super().__init__(url, options_for(make_url(url)))
        self.run("SET QUOTED_IDENTIFIER ON")

    def respelled(self, sql):
        """Here a column is NOT NULL unless it says otherwise, which a bit and a key column cannot."""
        created = re.fullmatch(r"(\s*CREATE TABLE [^(]+\()(.*)\)\s*", super().respelled(sql), re.DOTALL)
        if not created:
            return sql
        columns = re.split(r",\s*(?![^()]*\))", created[2])
        keyed = re.findall(r"\w+", "".join(re.findall(r"PRIMARY KEY \((.*?)\)", sql)))

        def stays(column):
            return column.split()[0] in keyed or re.search(r"\b(NULL|KEY|REFERENCES|UNIQUE|bit)\b", column)

        return f"{created[1]}{', '.join(column if stays(column) else f'{column} NULL' for column in columns)})"
