"""What an instance has pushed, without the large values themselves."""

from sqlalchemy import Connection, select

from rayflow_storage.listings.instances import InstanceKey
from rayflow_storage.listings.paging import Listing, Page, fetch
from rayflow_storage.tables.runs import xcom


def page_of(connection: Connection, of: InstanceKey, page: Page) -> Listing:
    return fetch(connection, select(xcom).where(*of.names(xcom)), page, {}, [xcom.c.key])
