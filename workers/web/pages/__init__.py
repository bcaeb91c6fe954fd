"""The dashboard's pages. They read the ledgers, and still work when Redis is down."""

from flask import Blueprint

from workers.web.pages import activity, audit, evidence, files, fleet, run, table

routes = Blueprint("pages", __name__)
routes.add_url_rule("/", view_func=fleet.tables)
routes.add_url_rule("/table", view_func=table.table)
routes.add_url_rule("/run", view_func=run.run)
routes.add_url_rule("/files", view_func=files.files)
routes.add_url_rule("/file", view_func=files.file)
routes.add_url_rule("/audit", view_func=audit.audit)
routes.add_url_rule("/activity", view_func=activity.activity)
routes.add_url_rule("/differences", view_func=evidence.differences)
routes.add_url_rule("/rejects", view_func=evidence.rejects)
