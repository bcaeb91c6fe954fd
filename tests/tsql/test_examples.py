import re

from tests.support.mssql import GRANTS
from tests.tsql.parser import syntax_errors


def test_the_grants_script_parses_with_its_optional_statements():
    script, optional = re.subn(r"(?m)^-- (?=GRANT|ALTER)", "", GRANTS.read_text())
    assert optional == 6
    assert syntax_errors([script]) == []
