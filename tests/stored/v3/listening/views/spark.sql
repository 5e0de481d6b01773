-- tollspark views, format version 3. Each run rewrites this file.
CREATE OR REPLACE TEMPORARY VIEW tollspark_latest USING text OPTIONS (path 'file:///tmp/tollspark-stored/v3/listening/LATEST');
CREATE OR REPLACE TEMPORARY VIEW tollspark_index
  USING parquet OPTIONS (path 'file:///tmp/tollspark-stored/v3/listening/index', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_files (`run_id` STRING, `collection` STRING, `id` STRING, `source_id` STRING, `label_rank` INT, `score` FLOAT, `probabilities` ARRAY<FLOAT>, `confidence` FLOAT, `status` STRING, `scored_by` STRING, `model_id` STRING, `created_at` TIMESTAMP, `lang` STRING, `subject` STRING, `other_subjects` STRING, `former_id` STRING, `polarity` FLOAT, `theme` STRING, `post_key` STRING, `is_repost` BOOLEAN, `theme_labels` ARRAY<STRUCT<theme: STRING, label_rank: INT, confidence: FLOAT>>, `reach` BIGINT, `link` STRING, `author_name` STRING, `input_label` STRING, `text_key` BIGINT, `text` STRING)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-stored/v3/listening/runs/*/scores', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_runs AS
  SELECT * FROM tollspark_index WHERE run_id <= (SELECT max(trim(value)) FROM tollspark_latest);
CREATE OR REPLACE TEMPORARY VIEW tollspark_history AS
  SELECT s.*, try_cast(r.scale[s.label_rank] AS STRING) AS label, r.as_of,
         array_contains(r.stale, s.collection) AS stale
  FROM tollspark_files s JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE TEMPORARY VIEW tollspark_named AS
  SELECT s.*,
    coalesce(s.post_key, CASE WHEN z.run_id IS NULL THEN s.id ELSE concat(s.id, '~', s.text_key) END) AS _tollspark_name,
    CASE WHEN instr(s.id, s.source_id) = 1 THEN s.source_id ELSE s.id END AS _tollspark_own_id
  FROM tollspark_history s LEFT JOIN (
    SELECT DISTINCT run_id, collection FROM tollspark_history WHERE is_repost IS NULL AND source_id BETWEEN '0' AND '9'
      AND length(source_id) = 1
  ) z ON s.run_id = z.run_id AND s.collection = z.collection AND length(s.source_id) <= 7;
CREATE OR REPLACE TEMPORARY VIEW tollspark_current AS
  SELECT `run_id`, `collection`, `id`, `source_id`, `label_rank`, `score`, `probabilities`, `confidence`, `status`, `scored_by`, `model_id`, `created_at`, `lang`, `subject`, `other_subjects`, `former_id`, `polarity`, `theme`, `post_key`, `is_repost`, `theme_labels`, `reach`, `link`, `author_name`, `input_label`, `text_key`, `text`, label, as_of, stale FROM (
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
CREATE OR REPLACE TEMPORARY VIEW tollspark_mentions AS
  SELECT s.run_id, s.collection, s.id, s.m.theme AS theme,
    try_cast(r.scale[s.m.label_rank + 0] AS STRING) AS label,
    s.m.label_rank AS label_rank, s.m.confidence AS confidence, s.status, s.created_at
  FROM (SELECT run_id, collection, id, status, created_at, explode(theme_labels) AS m FROM tollspark_current) s
  JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE TEMPORARY VIEW tollspark_shares_files (`run_id` STRING, `collection` STRING, `label_rank` INT, `n_posts` BIGINT, `share_counted` DOUBLE, `share` DOUBLE, `low` DOUBLE, `high` DOUBLE)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-stored/v3/listening/runs/*/history/shares', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_shares AS
  SELECT s.run_id, s.collection, try_cast(r.scale[s.label_rank + 0] AS STRING) AS label, s.label_rank, s.n_posts, s.share_counted, s.share, s.low, s.high
  FROM tollspark_shares_files s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE TEMPORARY VIEW tollspark_trends_files (`run_id` STRING, `collection` STRING, `day` DATE, `label_rank` INT, `n_posts` BIGINT, `share_counted` DOUBLE, `share` DOUBLE, `low` DOUBLE, `high` DOUBLE, `change` DOUBLE, `change_low` DOUBLE, `change_high` DOUBLE, `net_sentiment` DOUBLE, `net_sentiment_low` DOUBLE, `net_sentiment_high` DOUBLE, `partial` BOOLEAN)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-stored/v3/listening/runs/*/history/trends', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_trends AS
  SELECT s.run_id, s.collection, s.day, try_cast(r.scale[s.label_rank + 0] AS STRING) AS label, s.label_rank, s.n_posts, s.share_counted, s.share, s.low, s.high, s.change, s.change_low, s.change_high, s.net_sentiment, s.net_sentiment_low, s.net_sentiment_high, s.partial
  FROM tollspark_trends_files s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE TEMPORARY VIEW tollspark_themes_files (`run_id` STRING, `collection` STRING, `day` DATE, `theme` STRING, `n_posts` BIGINT, `n_negative` BIGINT)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-stored/v3/listening/runs/*/history/themes', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_themes AS
  SELECT s.run_id, s.collection, s.day, s.theme, s.n_posts, s.n_negative
  FROM tollspark_themes_files s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE TEMPORARY VIEW tollspark_events_files (`run_id` STRING, `collection` STRING, `day` DATE, `kind` STRING, `size` DOUBLE, `kinds` ARRAY<STRING>, `partial` BOOLEAN, `n_posts` BIGINT, `usual_posts` BIGINT, `net_sentiment` DOUBLE, `usual_net_sentiment` DOUBLE, `words` ARRAY<STRING>, `themes` ARRAY<STRING>, `example_ids` ARRAY<STRING>, `found_in` STRING)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-stored/v3/listening/runs/*/events', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_events AS
  SELECT s.run_id, s.collection, s.day, s.kind, s.size, s.kinds, s.partial, s.n_posts, s.usual_posts, s.net_sentiment, s.usual_net_sentiment, s.words, s.themes, s.example_ids, s.found_in
  FROM tollspark_events_files s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
