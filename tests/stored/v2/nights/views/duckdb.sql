-- tollspark views, format version 1. Each run rewrites this file.
CREATE OR REPLACE VIEW tollspark_runs AS
  SELECT * FROM read_parquet('/tmp/tollspark-nights/out/index/*.parquet', hive_partitioning = false)
  WHERE run_id <= (SELECT trim(content, ' ' || chr(10) || chr(13)) FROM read_text('/tmp/tollspark-nights/out/LATEST'));
CREATE OR REPLACE VIEW tollspark_history AS
  SELECT s.* REPLACE (try_cast(r.scale[s.label_rank + 1] AS BIGINT) AS label),
         r.as_of, list_contains(r.stale, s.collection) AS stale
  FROM (
    SELECT * FROM read_parquet('/tmp/tollspark-nights/out/runs/*/scores/*.parquet', union_by_name = true, hive_partitioning = false)
    UNION ALL BY NAME SELECT NULL::VARCHAR AS former_id WHERE false
  ) s
  JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE VIEW tollspark_current AS
  SELECT * FROM tollspark_history h WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_history n WHERE n.collection = h.collection AND n.former_id = h.id AND n.run_id > h.run_id
  )
  QUALIFY row_number() OVER (PARTITION BY collection, id ORDER BY run_id DESC) = 1;
CREATE OR REPLACE VIEW tollspark_shares AS
  SELECT s.run_id, s.collection, try_cast(r.scale[s.label_rank + 1] AS BIGINT) AS label, s.label_rank, s.n_posts, s.share_counted, s.share, s.low, s.high
  FROM read_parquet('/tmp/tollspark-nights/out/runs/*/history/shares/*.parquet', union_by_name = true, hive_partitioning = false) s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE VIEW tollspark_trends AS
  SELECT s.run_id, s.collection, s.day, try_cast(r.scale[s.label_rank + 1] AS BIGINT) AS label, s.label_rank, s.n_posts, s.share_counted, s.share, s.low, s.high, s.change, s.change_low, s.change_high, s.partial
  FROM read_parquet('/tmp/tollspark-nights/out/runs/*/history/trends/*.parquet', union_by_name = true, hive_partitioning = false) s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE VIEW tollspark_themes AS
  SELECT s.run_id, s.collection, s.day, s.theme, s.n_posts, s.n_negative
  FROM read_parquet('/tmp/tollspark-nights/out/runs/*/history/themes/*.parquet', union_by_name = true, hive_partitioning = false) s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE VIEW tollspark_events AS
  SELECT s.run_id, s.collection, s.day, s.kind, s.size, s.kinds, s.partial, s.n_posts, s.usual_posts, s.net_sentiment, s.usual_net_sentiment, s.words, s.themes, s.example_ids, s.found_in
  FROM read_parquet('/tmp/tollspark-nights/out/runs/*/events/*.parquet', union_by_name = true, hive_partitioning = false) s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
