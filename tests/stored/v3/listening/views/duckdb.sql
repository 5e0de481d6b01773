-- tollspark views, format version 3. Each run rewrites this file.
CREATE OR REPLACE VIEW tollspark_runs AS
  SELECT * FROM read_parquet('/tmp/tollspark-stored/v3/listening/index/*.parquet', hive_partitioning = false)
  WHERE run_id <= (SELECT trim(content, ' ' || chr(10) || chr(13)) FROM read_text('/tmp/tollspark-stored/v3/listening/LATEST'));
CREATE OR REPLACE VIEW tollspark_history AS
  SELECT s.* REPLACE (try_cast(r.scale[s.label_rank + 1] AS STRING) AS label),
         r.as_of, list_contains(r.stale, s.collection) AS stale
  FROM (
    SELECT * FROM read_parquet('/tmp/tollspark-stored/v3/listening/runs/*/scores/*.parquet', union_by_name = true, hive_partitioning = false)
    UNION ALL BY NAME SELECT NULL::VARCHAR AS former_id, NULL::VARCHAR AS post_key, NULL::BOOLEAN AS is_repost,
      NULL::STRUCT(theme VARCHAR, label_rank INT, confidence FLOAT)[] AS theme_labels
    WHERE false
  ) s
  JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE VIEW tollspark_named AS
  SELECT s.*,
    coalesce(s.post_key, CASE WHEN z.run_id IS NULL THEN s.id ELSE concat(s.id, '~', s.text_key) END) AS _tollspark_name,
    CASE WHEN instr(s.id, s.source_id) = 1 THEN s.source_id ELSE s.id END AS _tollspark_own_id
  FROM tollspark_history s LEFT JOIN (
    SELECT DISTINCT run_id, collection FROM tollspark_history WHERE is_repost IS NULL AND source_id BETWEEN '0' AND '9'
      AND length(source_id) = 1
  ) z ON s.run_id = z.run_id AND s.collection = z.collection AND length(s.source_id) <= 7;
CREATE OR REPLACE VIEW tollspark_current AS
  SELECT * EXCLUDE (_tollspark_name, _tollspark_own_id, _tollspark_by_name, _tollspark_by_text, _tollspark_without_key, _tollspark_by_former_id, _tollspark_by_time) FROM (
    SELECT h.*, max(h.run_id) OVER (PARTITION BY h.collection, h._tollspark_name) AS _tollspark_by_name, n.run_id AS _tollspark_by_former_id,
      max(h.run_id) OVER (PARTITION BY h.collection, h._tollspark_own_id, h.text_key) AS _tollspark_by_text,
      max(h.run_id) OVER (PARTITION BY h.collection, h.text_key, h.created_at) AS _tollspark_by_time,
      max(CASE WHEN h.post_key IS NULL THEN h.run_id END) OVER (PARTITION BY h.collection, h._tollspark_own_id, h.text_key) AS _tollspark_without_key
    FROM tollspark_named h LEFT JOIN (
      SELECT collection, former_id, max(run_id) AS run_id FROM tollspark_named WHERE former_id IS NOT NULL
      GROUP BY collection, former_id
    ) n ON h.collection = n.collection AND h._tollspark_name = n.former_id
  ) posts
  WHERE run_id = _tollspark_by_name AND run_id >= coalesce(_tollspark_by_former_id, run_id)
    AND (run_id = _tollspark_by_time OR _tollspark_name = coalesce(post_key, id))
    AND run_id >= coalesce(CASE WHEN post_key IS NULL THEN _tollspark_by_text ELSE _tollspark_without_key END, run_id);
CREATE OR REPLACE VIEW tollspark_mentions AS
  SELECT s.run_id, s.collection, s.id, s.m.theme AS theme,
    try_cast(r.scale[s.m.label_rank + 1] AS STRING) AS label,
    s.m.label_rank AS label_rank, s.m.confidence AS confidence, s.status, s.created_at
  FROM (SELECT run_id, collection, id, status, created_at, unnest(theme_labels) AS m FROM tollspark_current) s
  JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE VIEW tollspark_shares AS
  SELECT s.run_id, s.collection, try_cast(r.scale[s.label_rank + 1] AS STRING) AS label, s.label_rank, s.n_posts, s.share_counted, s.share, s.low, s.high
  FROM read_parquet('/tmp/tollspark-stored/v3/listening/runs/*/history/shares/*.parquet', union_by_name = true, hive_partitioning = false) s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE VIEW tollspark_trends AS
  SELECT s.run_id, s.collection, s.day, try_cast(r.scale[s.label_rank + 1] AS STRING) AS label, s.label_rank, s.n_posts, s.share_counted, s.share, s.low, s.high, s.change, s.change_low, s.change_high, s.net_sentiment, s.net_sentiment_low, s.net_sentiment_high, s.partial
  FROM read_parquet('/tmp/tollspark-stored/v3/listening/runs/*/history/trends/*.parquet', union_by_name = true, hive_partitioning = false) s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE VIEW tollspark_themes AS
  SELECT s.run_id, s.collection, s.day, s.theme, s.n_posts, s.n_negative
  FROM read_parquet('/tmp/tollspark-stored/v3/listening/runs/*/history/themes/*.parquet', union_by_name = true, hive_partitioning = false) s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE VIEW tollspark_events AS
  SELECT s.run_id, s.collection, s.day, s.kind, s.size, s.kinds, s.partial, s.n_posts, s.usual_posts, s.net_sentiment, s.usual_net_sentiment, s.words, s.themes, s.example_ids, s.found_in
  FROM read_parquet('/tmp/tollspark-stored/v3/listening/runs/*/events/*.parquet', union_by_name = true, hive_partitioning = false) s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
