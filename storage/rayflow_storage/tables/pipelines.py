"""DAGs that are documents. Their versions are like any others, so all that is theirs alone is what they may use."""

from sqlalchemy import Column, Table

from rayflow_storage.tables.base import Json, Name, metadata

# A team with no row has the default list.
operator_list = Table(
    "operator_list",
    metadata,
    Column("team_name", Name, primary_key=True),  # Empty for the DAGs of no team.
    Column("entries", Json, nullable=False),
)
