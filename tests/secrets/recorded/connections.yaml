api:
  conn_type: generic
  description: null
  extra: null
  host: https://api.invalid
  login: null
  password: null
  port: null
  schema: null
lake:
  conn_type: generic
  description: null
  extra: '{"region_name": "eu-west-1", "config_kwargs": {"retries": 3}}'
  host: null
  login: null
  password: null
  port: null
  schema: null
warehouse:
  conn_type: generic
  description: The warehouse
  extra: '{"sslmode": "require"}'
  host: db.invalid
  login: ada
  password: "p@ss/w#rd '\xE9'=$x"
  port: 5432
  schema: sales
